// The chief's scheduling of batches, under seeded schedules of slow, lost and returning workers.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/roles/detail/ps/batch_scheduler.hpp>
#include <map>
#include <optional>
#include <random>
#include <variant>
#include <vector>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// Workers that act in a seeded order, and a record of what the ps tasks would do.
class Simulation {
 public:
  Simulation(const BatchScheduler::Rules& rules, const TrainingPlan& plan, std::uint64_t seed)
      : rules_{rules},
        plan_{plan},
        scheduler_{rules},
        random_{seed},
        workers_(rules.workers),
        version_{plan.start.global_step} {
    scheduler_.start(plan);
  }

  /// Returns where the job ended.
  DataPosition run(std::optional<int> stop_at = {}) {
    for (int turn = 0; !end_; ++turn) {
      REQUIRE(turn < 100'000);
      if (turn == stop_at) scheduler_.stop();
      now_ += random_() % 50 == 0 ? 3s : 1ms;
      act(std::min(random_() % workers_.size(), random_() % workers_.size()));
      for (const BatchScheduler::Action& action : scheduler_.take_actions(now_))
        std::visit([this](const auto& each) { this->take(each); }, action);
    }
    return *end_;
  }

  std::map<std::uint64_t, std::vector<int>> seen;  ///< By epoch, each example's count.
  std::vector<DataPosition> saves;
  std::size_t dropped = 0;

 private:
  struct Worker {
    bool has_asked = false;
    std::optional<BatchAssignment> assignment{};
  };

  void act(std::size_t worker) {
    Worker& state = workers_[worker];
    if (worker != 0 && random_() % 20 == 0) {
      scheduler_.left(worker);
      state = {};
    } else if (state.assignment) {
      const std::uint64_t pulled = state.assignment->progress.position.global_step;
      const bool counts = scheduler_.pushed(worker, state.assignment->serial, pulled, now_);
      if (counts)
        CHECK(version_ - pulled <= (rules_.gradients_per_step ? 0 : rules_.max_staleness.value_or(UINT64_MAX)));
      dropped += counts ? 0 : 1;
      state = {};
    } else if (worker == 0 && std::exchange(is_saving_, false)) {
      scheduler_.saved();
    } else if (!std::exchange(state.has_asked, true)) {
      scheduler_.asked(worker, now_);
    }
  }

  void take(const BatchScheduler::Assign& assign) { workers_[assign.worker].assignment = assign.assignment; }
  void take(const BatchScheduler::Done& done) { end_ = done.position; }
  void take(const BatchScheduler::Overdue& overdue) const { CHECK(overdue.held >= rules_.least_timeout); }

  static void take(const BatchScheduler::Abandon& abandon) {
    FAIL_CHECK("worker ", abandon.worker, " was given up before the end");
  }

  void take(const BatchScheduler::Save& save) {
    saves.push_back(save.position);
    CHECK(save.position.global_step == version_);
    const std::vector<int>& counts = seen[save.position.epoch];
    CHECK(std::cmp_equal(std::ranges::count(counts, 1), save.position.examples - start_of(save.position.epoch)));
    is_saving_ = true;
    workers_[0] = {};
  }

  void take(const BatchScheduler::Apply& apply) {
    CHECK(apply.version == ++version_);
    REQUIRE_FALSE(apply.terms.empty());
    CHECK(apply.terms.size() <= rules_.gradients_per_step.value_or(1));
    for (const BatchAssignment& term : apply.terms) {
      std::vector<int>& counts = seen[term.progress.position.epoch];
      counts.resize(plan_.examples);
      for (std::size_t place = 0; place < term.count; ++place) ++counts.at(term.first + place);
      if (rules_.gradients_per_step >= rules_.workers)
        CHECK(term.first / plan_.global_batch == term.progress.position.step);
    }
  }

  [[nodiscard]] std::uint64_t start_of(std::uint64_t epoch) const {
    return epoch == plan_.start.epoch ? plan_.start.examples : 0;
  }

  BatchScheduler::Rules rules_;
  TrainingPlan plan_;
  BatchScheduler scheduler_;
  std::mt19937_64 random_;
  std::vector<Worker> workers_;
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
    std::mt19937_64 random{seed};
    BatchScheduler::Rules rules{
        .workers = 1 + (random() % 5), .saves = true, .save_every = random() % 4, .least_timeout = 2s};
    if (seed % 3 == 0) rules.gradients_per_step = 1 + (random() % 6);
    if (seed % 3 == 1) rules.max_staleness = random() % 3;
    TrainingPlan plan{.examples = 1 + (random() % 60), .global_batch = 6 + (random() % 5), .epochs = 3};

    Simulation first{rules, plan, seed};
    plan.start = first.run(static_cast<int>(random() % 80));
    REQUIRE_FALSE(first.saves.empty());
    CHECK(first.saves.back() == plan.start);
    Simulation second{rules, plan, seed + 1};
    const DataPosition end = second.run();

    CHECK(end == DataPosition{.epoch = 3, .global_step = 3 * divide_up(plan.examples, plan.global_batch)});
    for (std::uint64_t epoch = 0; epoch < 3; ++epoch) {
      std::vector<int> counts = first.seen[epoch];
      counts.resize(plan.examples);
      for (std::size_t place = 0; const int count : second.seen[epoch]) counts[place++] += count;
      CHECK(counts == std::vector<int>(plan.examples, 1));
    }
    dropped += first.dropped + second.dropped;
  }
  CHECK(dropped > 600);
}

}  // namespace lockstep::detail
