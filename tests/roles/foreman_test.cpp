// The chief's dealing, under seeded schedules of slow, lost and returning workers.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/roles/ps/foreman.hpp>
#include <map>
#include <optional>
#include <random>
#include <variant>
#include <vector>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// Workers that act in a seeded order, and a record of what the ps tasks would do.
class Crew {
 public:
  Crew(const Foreman::Rules& rules, const Syllabus& syllabus, std::uint64_t seed)
      : rules_{rules},
        syllabus_{syllabus},
        foreman_{rules},
        dice_{seed},
        hands_(rules.workers),
        version_{syllabus.start.global_step} {
    foreman_.start(syllabus);
  }

  /// Returns where the job ended.
  DataPosition run(std::optional<int> stop_at = {}) {
    for (int turn = 0; !end_; ++turn) {
      REQUIRE(turn < 100'000);
      if (turn == stop_at) foreman_.stop();
      now_ += dice_() % 50 == 0 ? 3s : 1ms;
      act(std::min(dice_() % hands_.size(), dice_() % hands_.size()));
      for (const Foreman::Action& action : foreman_.think(now_))
        std::visit([this](const auto& each) { this->take(each); }, action);
    }
    return *end_;
  }

  std::map<std::uint64_t, std::vector<int>> seen;  ///< By epoch, each example's count.
  std::vector<DataPosition> saves;
  std::size_t dropped = 0;

 private:
  struct Hand {
    bool has_asked = false;
    std::optional<Ticket> ticket{};
  };

  void act(std::size_t worker) {
    Hand& hand = hands_[worker];
    if (worker != 0 && dice_() % 20 == 0) {
      foreman_.left(worker);
      hand = {};
    } else if (hand.ticket) {
      const std::uint64_t pulled = hand.ticket->position.global_step;
      const bool counts = foreman_.pushed(worker, hand.ticket->serial, pulled, now_);
      if (counts)
        CHECK(version_ - pulled <= (rules_.gradients_per_step ? 0 : rules_.max_staleness.value_or(UINT64_MAX)));
      dropped += counts ? 0 : 1;
      hand = {};
    } else if (worker == 0 && std::exchange(is_saving_, false)) {
      foreman_.saved();
    } else if (!std::exchange(hand.has_asked, true)) {
      foreman_.asked(worker, now_);
    }
  }

  void take(const Foreman::Deal& deal) { hands_[deal.worker].ticket = deal.ticket; }
  void take(const Foreman::Done& done) { end_ = done.position; }
  void take(const Foreman::Overdue& overdue) const { CHECK(overdue.held >= rules_.least_patience); }

  static void take(const Foreman::Abandon& abandon) {
    FAIL_CHECK("worker ", abandon.worker, " was given up before the end");
  }

  void take(const Foreman::Save& save) {
    saves.push_back(save.position);
    CHECK(save.position.global_step == version_);
    const std::vector<int>& counts = seen[save.position.epoch];
    CHECK(std::cmp_equal(std::ranges::count(counts, 1), save.position.examples - start_of(save.position.epoch)));
    is_saving_ = true;
    hands_[0] = {};
  }

  void take(const Foreman::Apply& apply) {
    CHECK(apply.version == ++version_);
    REQUIRE_FALSE(apply.terms.empty());
    CHECK(apply.terms.size() <= rules_.gradients_per_step.value_or(1));
    for (const Ticket& term : apply.terms) {
      std::vector<int>& counts = seen[term.position.epoch];
      counts.resize(syllabus_.examples);
      for (std::size_t place = 0; place < term.count; ++place) ++counts.at(term.first + place);
      if (rules_.gradients_per_step >= rules_.workers) CHECK(term.first / syllabus_.global_batch == term.position.step);
    }
  }

  [[nodiscard]] std::uint64_t start_of(std::uint64_t epoch) const {
    return epoch == syllabus_.start.epoch ? syllabus_.start.examples : 0;
  }

  Foreman::Rules rules_;
  Syllabus syllabus_;
  Foreman foreman_;
  std::mt19937_64 dice_;
  std::vector<Hand> hands_;
  std::uint64_t version_;
  TimePoint now_;
  bool is_saving_ = false;
  std::optional<DataPosition> end_;
};

}  // namespace

TEST_CASE("every example counts once an epoch, in every mode, across a stop and a resume") {
  std::size_t dropped = 0;
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 dice{seed};
    Foreman::Rules rules{.workers = 1 + (dice() % 5), .saves = true, .save_every = dice() % 4, .least_patience = 2s};
    if (seed % 3 == 0) rules.gradients_per_step = 1 + (dice() % 6);
    if (seed % 3 == 1) rules.max_staleness = dice() % 3;
    Syllabus syllabus{.examples = 1 + (dice() % 60), .global_batch = 6 + (dice() % 5), .epochs = 3};

    Crew first{rules, syllabus, seed};
    syllabus.start = first.run(static_cast<int>(dice() % 80));
    REQUIRE_FALSE(first.saves.empty());
    CHECK(first.saves.back() == syllabus.start);
    Crew second{rules, syllabus, seed + 1};
    const DataPosition end = second.run();

    CHECK(end == DataPosition{.epoch = 3, .global_step = 3 * divide_up(syllabus.examples, syllabus.global_batch)});
    for (std::uint64_t epoch = 0; epoch < 3; ++epoch) {
      std::vector<int> counts = first.seen[epoch];
      counts.resize(syllabus.examples);
      for (std::size_t place = 0; const int count : second.seen[epoch]) counts[place++] += count;
      CHECK(counts == std::vector<int>(syllabus.examples, 1));
    }
    dropped += first.dropped + second.dropped;
  }
  CHECK(dropped > 600);
}

}  // namespace lockstep::detail
