// Who gets which batch, and which gradients make a step, as a state machine: events and a clock in, actions out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/data_options.hpp>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// All that is to be dealt.
struct Syllabus {
  std::uint64_t examples = 0;  ///< In an epoch, without a remainder that is dropped.
  std::uint64_t global_batch = 0;
  std::uint64_t epochs = 0;
  std::uint64_t digest = 0;  ///< Of all that the workers must agree on.
  DataPosition start{};
};

/// How far the job is.
struct Standing {
  DataPosition position{};
  std::uint64_t first_step = 0;
};

/// One batch for one worker. If it is dealt again, it has another serial.
struct Ticket {
  std::uint64_t serial = 0;
  std::uint64_t first = 0;  ///< In the epoch's order.
  std::uint64_t count = 0;
  DataPosition position{};  ///< Of the job. Its `global_step` is the version to pull.
  std::uint64_t first_step = 0;
};

/// Batches are dealt in *stretches*, which end with an epoch and where a checkpoint is due. One starts only when all of
/// the last has been applied, so a checkpoint needs no list of batches that were under way.
class Foreman {
 public:
  struct Rules {
    std::size_t workers = 1;
    std::optional<std::size_t> gradients_per_step{};
    std::optional<std::uint64_t> max_staleness{};
    bool saves = false;
    std::uint64_t save_every = 0;
    Duration least_patience{};  ///< With a worker that holds a batch which another could take.
  };

  struct Deal {
    std::size_t worker;
    Ticket ticket;
  };
  /// For the chief's worker, which answers with `saved`.
  struct Save {
    DataPosition position;
  };
  struct Done {
    std::size_t worker;
    DataPosition position;
  };
  /// For every ps. Gradients up to `last_dealt` that are not `out` will never be wanted after this.
  struct Apply {
    std::uint64_t version;
    std::uint64_t last_dealt;
    std::vector<Ticket> terms;
    std::vector<std::uint64_t> out;
  };
  struct Overdue {
    std::size_t worker;
    Duration held;
  };
  /// The job is done, and need not wait for this worker, which is stuck in a batch that another has done.
  struct Abandon {
    std::size_t worker;
  };
  using Action = std::variant<Deal, Save, Done, Apply, Overdue, Abandon>;
  enum class Phase : std::uint8_t { starting, dealing, saving, done };

  explicit Foreman(const Rules& rules) : rules_{rules} {}

  void start(const Syllabus& syllabus) {
    if (phase_ != Phase::starting) return;
    syllabus_ = syllabus;
    position_ = syllabus.start;
    if (position_.examples >= syllabus.examples && position_.examples != 0) begin_next_epoch();
    open_stretch();
  }

  /// A batch that the worker still holds is done, with no gradient.
  void asked(std::size_t worker, TimePoint now) {
    away_.erase(worker);
    if (out_.contains(worker)) accept(worker, false, now);
    if (std::ranges::count(idle_, worker) == 0) idle_.push_back(worker);
  }

  /// Whether the gradient counts. If not, its batch is dealt again.
  [[nodiscard]] bool pushed(std::size_t worker, std::uint64_t serial, std::uint64_t pulled_version, TimePoint now) {
    away_.erase(worker);
    const auto held = out_.find(worker);
    if (held == out_.end() || held->second.ticket.serial != serial) return false;
    const bool is_fresh = position_.global_step - pulled_version <= rules_.max_staleness.value_or(UINT64_MAX);
    is_fresh ? accept(worker, true, now) : take_back(worker);
    return is_fresh;
  }

  /// The job ends with the chief's worker.
  void left(std::size_t worker) {
    std::erase(idle_, worker);
    away_.erase(worker);
    if (out_.contains(worker)) take_back(worker);
    if (worker != 0) return;
    has_chief_left_ = true;
    phase_ = Phase::done;
    out_.clear();
  }

  void saved() {
    if (phase_ == Phase::saving) open_stretch();
  }

  /// The global batches that have been begun are finished first.
  void stop() {
    is_stopping_ = true;
    if (phase_ != Phase::dealing) return;
    stretch_end_ = uncut_;
    if (position_.examples == stretch_end_) settled_ == 0 ? close_stretch() : take_step();
  }

  /// After any events, and now and then.
  [[nodiscard]] std::vector<Action> think(TimePoint now) {
    if (phase_ == Phase::dealing && !idle_.empty() && !can_deal()) take_back_overdue(now);
    while (phase_ == Phase::dealing && !idle_.empty() && can_deal()) deal(now);
    if (phase_ == Phase::saving && std::erase(idle_, 0) != 0) actions_.emplace_back(Save{position_});
    for (; phase_ == Phase::done && !idle_.empty(); idle_.pop_front())
      actions_.emplace_back(Done{idle_.front(), position_});
    if (has_chief_left_) abandon_stuck(now);
    return std::exchange(actions_, {});
  }

  [[nodiscard]] std::uint64_t first_step() const noexcept { return syllabus_.start.global_step; }
  [[nodiscard]] Phase phase() const noexcept { return phase_; }
  [[nodiscard]] bool is_anyone_idle() const noexcept { return !idle_.empty(); }

  /// The worker that has held its batch longest, or else the chief.
  [[nodiscard]] std::size_t slowest() const {
    const auto oldest = std::ranges::min_element(out_, {}, [](const auto& each) { return each.second.since; });
    return oldest == out_.end() ? 0 : oldest->first;
  }

 private:
  struct Held {
    Ticket ticket;
    TimePoint since;
  };

  [[nodiscard]] std::size_t terms_per_step() const { return rules_.gradients_per_step.value_or(1); }
  [[nodiscard]] bool is_stretch_dealt() const { return uncut_ == stretch_end_ && undealt_.empty(); }

  /// A synchronous step has one batch out for each worker, so with K = N it is made of exactly one global batch.
  [[nodiscard]] bool can_deal() const {
    if (rules_.gradients_per_step && out_.size() + settled_ >= std::max(terms_per_step(), rules_.workers)) return false;
    return !is_stretch_dealt();
  }

  void begin_next_epoch() {
    position_ = {.epoch = position_.epoch + 1, .global_step = position_.global_step, .order = position_.order};
  }

  void open_stretch() {
    const bool is_over = is_stopping_ || position_.epoch >= syllabus_.epochs || syllabus_.examples == 0;
    phase_ = is_over ? Phase::done : Phase::dealing;
    uncut_ = position_.examples;
    stretch_end_ = syllabus_.examples;
    if (!rules_.saves || rules_.save_every == 0) return;
    const std::uint64_t steps = rules_.save_every - (position_.global_step % rules_.save_every);
    if (steps < divide_up(stretch_end_ - uncut_, syllabus_.global_batch))
      stretch_end_ = uncut_ + (steps * syllabus_.global_batch);
  }

  void close_stretch() {
    if (position_.examples == syllabus_.examples) begin_next_epoch();
    phase_ = Phase::saving;
    if (!rules_.saves) open_stretch();
  }

  void cut_next_batch() {
    const std::size_t size = std::min(syllabus_.global_batch, stretch_end_ - uncut_);
    const auto parts = static_cast<int>(std::min(terms_per_step(), size));
    for (int number = 0; number < parts; ++number) {
      const Shard part = Request{.count = size}.shard(number, parts);
      undealt_[uncut_ + part.offset] = part.count;
    }
    uncut_ += size;
  }

  void deal(TimePoint now) {
    if (undealt_.empty()) cut_next_batch();
    const auto [first, count] = *undealt_.begin();
    undealt_.erase(first);
    const Ticket ticket{
        .serial = ++last_dealt_, .first = first, .count = count, .position = position_, .first_step = first_step()};
    out_[idle_.front()] = {ticket, now};
    away_[idle_.front()] = now;
    actions_.emplace_back(Deal{idle_.front(), ticket});
    idle_.pop_front();
  }

  void take_back(std::size_t worker) {
    const Ticket ticket = out_.at(worker).ticket;
    out_.erase(worker);
    undealt_[ticket.first] = ticket.count;
  }

  [[nodiscard]] Duration patience() const { return std::max(rules_.least_patience, 4 * longest_.value_or(Duration{})); }

  void abandon_stuck(TimePoint now) {
    if (!longest_) return;
    for (auto each = away_.begin(); each != away_.end();) {
      const bool is_stuck = now - each->second >= patience();
      if (is_stuck) actions_.emplace_back(Abandon{each->first});
      each = is_stuck ? away_.erase(each) : std::next(each);
    }
  }

  /// Patience doubles each time, or batches that have become slow for all would go round for ever.
  void take_back_overdue(TimePoint now) {
    if (out_.empty() || !longest_) return;
    const std::size_t worker = slowest();
    const Duration held = now - out_.at(worker).since;
    if (held < patience()) return;
    longest_ = held / 2;
    take_back(worker);
    actions_.emplace_back(Overdue{worker, held});
  }

  void accept(std::size_t worker, bool has_gradient, TimePoint now) {
    const auto [ticket, since] = out_.at(worker);
    out_.erase(worker);
    longest_ = std::max(longest_.value_or(Duration{}) / 256 * 255, now - since);
    position_.examples += ticket.count;
    if (has_gradient) accepted_.push_back(ticket);
    if (++settled_ == terms_per_step() || (is_stretch_dealt() && out_.empty())) take_step();
  }

  void take_step() {
    while (rules_.gradients_per_step && !out_.empty()) take_back(out_.begin()->first);
    ++position_.step;
    std::ranges::sort(accepted_, {}, &Ticket::first);
    Apply apply{++position_.global_step, last_dealt_, std::exchange(accepted_, {}), {}};
    for (const auto& [worker, held] : out_) apply.out.push_back(held.ticket.serial);
    actions_.emplace_back(std::move(apply));
    settled_ = 0;
    if (position_.examples == stretch_end_) close_stretch();
  }

  Rules rules_;
  Syllabus syllabus_;
  Phase phase_ = Phase::starting;
  DataPosition position_;
  std::uint64_t uncut_ = 0;  // the first example that is in no batch yet
  std::uint64_t stretch_end_ = 0;
  std::map<std::uint64_t, std::uint64_t> undealt_;  // the counts of batches, by their first example
  std::map<std::size_t, Held> out_;                 // by worker
  std::vector<Ticket> accepted_;                    // for the next step
  std::size_t settled_ = 0;                         // the same, with the batches that had no gradient
  std::deque<std::size_t> idle_;
  std::uint64_t last_dealt_ = 0;
  std::optional<Duration> longest_;        // that a batch has taken, fading with later ones
  std::map<std::size_t, TimePoint> away_;  // the workers that have not come back from a batch, whether it counts or not
  bool has_chief_left_ = false;
  bool is_stopping_ = false;
  std::vector<Action> actions_;
};

}  // namespace lockstep::detail
