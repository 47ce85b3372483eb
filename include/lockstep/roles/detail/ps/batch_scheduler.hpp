// Who gets which batch, and which gradients make a step, as a state machine: events and a clock in, actions out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/data_options.hpp>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// All batches that are to be assigned.
struct TrainingPlan {
  std::uint64_t examples = 0;  ///< In an epoch, without a remainder that is dropped.
  std::uint64_t global_batch = 0;
  std::uint64_t epochs = 0;
  std::uint64_t digest = 0;  ///< Of all that the workers must agree on.
  DataPosition start{};
};

/// How far the job is.
struct TrainingProgress {
  DataPosition position{};
  std::uint64_t first_step = 0;
};

/// One batch for one worker. If it is reassigned, it has another serial.
struct BatchAssignment {
  std::uint64_t serial = 0;
  std::uint64_t first = 0;  ///< In the epoch's order.
  std::uint64_t count = 0;
  TrainingProgress progress{};  ///< Its `global_step` is the version to pull.
};

/// The state machine that assigns batches to workers. It does so in *segments*, which end with an epoch and where a
/// checkpoint is due. One starts only when all of the last has been applied, so a checkpoint needs no list of batches
/// that were under way.
class BatchScheduler {
 public:
  struct Rules {
    std::size_t workers = 1;
    std::optional<std::size_t> gradients_per_step{};
    std::optional<std::uint64_t> max_staleness{};
    bool saves = false;
    std::uint64_t save_every = 0;
    Duration least_timeout{};  ///< For a worker that holds a batch which another could take.
  };

  struct Assign {
    std::size_t worker;
    BatchAssignment assignment;
  };
  /// For the chief's worker, which answers with `saved`.
  struct Save {
    DataPosition position;
  };
  struct Done {
    std::size_t worker;
    DataPosition position;
  };
  /// For every ps; see `ApplyRequest`.
  struct Apply {
    std::uint64_t version;
    std::uint64_t last_serial;
    std::vector<BatchAssignment> terms;
    std::vector<std::uint64_t> outstanding;
  };
  struct Overdue {
    std::size_t worker;
    Duration held;
  };
  /// The job is done, and need not wait for this worker, which is stuck in a batch that another has done.
  struct Abandon {
    std::size_t worker;
  };
  using Action = std::variant<Assign, Save, Done, Apply, Overdue, Abandon>;
  enum class Phase : std::uint8_t { starting, running, saving, done };

  explicit BatchScheduler(const Rules& rules) : rules_{rules} {}

  void start(const TrainingPlan& plan) {
    if (phase_ != Phase::starting) return;
    plan_ = plan;
    position_ = plan.start;
    if (position_.examples >= plan.examples && position_.examples != 0) begin_next_epoch();
    open_segment();
  }

  /// A batch that the worker still holds is done, with no gradient.
  void asked(std::size_t worker, TimePoint now) {
    away_.erase(worker);
    if (outstanding_.contains(worker)) accept(worker, false, now);
    if (std::ranges::count(idle_, worker) == 0) idle_.push_back(worker);
  }

  /// Whether the gradient counts. If not, its batch is reassigned.
  [[nodiscard]] bool pushed(std::size_t worker, std::uint64_t serial, std::uint64_t pulled_version, TimePoint now) {
    away_.erase(worker);
    const auto held = outstanding_.find(worker);
    if (held == outstanding_.end() || held->second.assignment.serial != serial) return false;
    const bool is_fresh = position_.global_step - pulled_version <= rules_.max_staleness.value_or(UINT64_MAX);
    is_fresh ? accept(worker, true, now) : revoke(worker);
    return is_fresh;
  }

  /// The job ends with the chief's worker.
  void left(std::size_t worker) {
    std::erase(idle_, worker);
    away_.erase(worker);
    if (outstanding_.contains(worker)) revoke(worker);
    if (worker != 0) return;
    has_chief_left_ = true;
    phase_ = Phase::done;
    outstanding_.clear();
  }

  void saved() {
    if (phase_ == Phase::saving) open_segment();
  }

  /// The global batches that have been begun are finished first.
  void stop() {
    is_stopping_ = true;
    if (phase_ != Phase::running) return;
    segment_end_ = next_example_;
    if (position_.examples == segment_end_) settled_ == 0 ? close_segment() : take_step();
  }

  /// Call it after any events, and now and then.
  [[nodiscard]] std::vector<Action> take_actions(TimePoint now) {
    if (phase_ == Phase::running && !idle_.empty() && !can_assign()) revoke_overdue(now);
    while (phase_ == Phase::running && !idle_.empty() && can_assign()) assign(now);
    if (phase_ == Phase::saving && std::erase(idle_, 0) != 0) actions_.emplace_back(Save{position_});
    for (; phase_ == Phase::done && !idle_.empty(); idle_.pop_front())
      actions_.emplace_back(Done{idle_.front(), position_});
    if (has_chief_left_) abandon_stuck(now);
    return std::exchange(actions_, {});
  }

  [[nodiscard]] std::uint64_t first_step() const noexcept { return plan_.start.global_step; }
  [[nodiscard]] Phase phase() const noexcept { return phase_; }
  [[nodiscard]] bool is_anyone_idle() const noexcept { return !idle_.empty(); }

  /// The worker that has held its batch longest, or else the chief.
  [[nodiscard]] std::size_t slowest() const {
    const auto oldest = std::ranges::min_element(outstanding_, {}, [](const auto& each) { return each.second.since; });
    return oldest == outstanding_.end() ? 0 : oldest->first;
  }

 private:
  struct Held {
    BatchAssignment assignment;
    TimePoint since;
  };

  [[nodiscard]] std::size_t terms_per_step() const { return rules_.gradients_per_step.value_or(1); }
  [[nodiscard]] bool is_segment_assigned() const { return next_example_ == segment_end_ && unassigned_.empty(); }

  /// A synchronous step has one batch outstanding for each worker, so with K = N it is made of exactly one global
  /// batch.
  [[nodiscard]] bool can_assign() const {
    if (rules_.gradients_per_step && outstanding_.size() + settled_ >= std::max(terms_per_step(), rules_.workers))
      return false;
    return !is_segment_assigned();
  }

  void begin_next_epoch() {
    position_ = {.epoch = position_.epoch + 1, .global_step = position_.global_step, .order = position_.order};
  }

  void open_segment() {
    const bool is_over = is_stopping_ || position_.epoch >= plan_.epochs || plan_.examples == 0;
    phase_ = is_over ? Phase::done : Phase::running;
    next_example_ = position_.examples;
    segment_end_ = plan_.examples;
    if (!rules_.saves || rules_.save_every == 0) return;
    const std::uint64_t steps = rules_.save_every - (position_.global_step % rules_.save_every);
    if (steps < divide_up(segment_end_ - next_example_, plan_.global_batch))
      segment_end_ = next_example_ + (steps * plan_.global_batch);
  }

  void close_segment() {
    if (position_.examples == plan_.examples) begin_next_epoch();
    phase_ = Phase::saving;
    if (!rules_.saves) open_segment();
  }

  void split_next_batch() {
    const std::size_t size = std::min(plan_.global_batch, segment_end_ - next_example_);
    const auto parts = static_cast<int>(std::min(terms_per_step(), size));
    for (int number = 0; number < parts; ++number) {
      const Shard part = Request{.count = size}.shard(number, parts);
      unassigned_[next_example_ + part.offset] = part.count;
    }
    next_example_ += size;
  }

  void assign(TimePoint now) {
    if (unassigned_.empty()) split_next_batch();
    const auto [first, count] = *unassigned_.begin();
    unassigned_.erase(first);
    const BatchAssignment assignment{
        .serial = ++last_serial_, .first = first, .count = count, .progress = {position_, first_step()}};
    outstanding_[idle_.front()] = {assignment, now};
    away_[idle_.front()] = now;
    actions_.emplace_back(Assign{idle_.front(), assignment});
    idle_.pop_front();
  }

  void revoke(std::size_t worker) {
    const BatchAssignment assignment = outstanding_.at(worker).assignment;
    outstanding_.erase(worker);
    unassigned_[assignment.first] = assignment.count;
  }

  [[nodiscard]] Duration batch_timeout() const {
    return std::max(rules_.least_timeout, 4 * longest_.value_or(Duration{}));
  }

  void abandon_stuck(TimePoint now) {
    if (!longest_) return;
    for (auto each = away_.begin(); each != away_.end();) {
      const bool is_stuck = now - each->second >= batch_timeout();
      if (is_stuck) actions_.emplace_back(Abandon{each->first});
      each = is_stuck ? away_.erase(each) : std::next(each);
    }
  }

  /// The timeout doubles each time, or batches that have become slow for all would be reassigned for ever.
  void revoke_overdue(TimePoint now) {
    if (outstanding_.empty() || !longest_) return;
    const std::size_t worker = slowest();
    const Duration held = now - outstanding_.at(worker).since;
    if (held < batch_timeout()) return;
    longest_ = held / 2;
    revoke(worker);
    actions_.emplace_back(Overdue{worker, held});
  }

  void accept(std::size_t worker, bool has_gradient, TimePoint now) {
    const auto [assignment, since] = outstanding_.at(worker);
    outstanding_.erase(worker);
    longest_ = std::max(longest_.value_or(Duration{}) / 256 * 255, now - since);
    position_.examples += assignment.count;
    if (has_gradient) accepted_.push_back(assignment);
    if (++settled_ == terms_per_step() || (is_segment_assigned() && outstanding_.empty())) take_step();
  }

  void take_step() {
    while (rules_.gradients_per_step && !outstanding_.empty()) revoke(outstanding_.begin()->first);
    ++position_.step;
    std::ranges::sort(accepted_, {}, &BatchAssignment::first);
    Apply apply{++position_.global_step, last_serial_, std::exchange(accepted_, {}), {}};
    for (const auto& [worker, held] : outstanding_) apply.outstanding.push_back(held.assignment.serial);
    actions_.emplace_back(std::move(apply));
    settled_ = 0;
    if (position_.examples == segment_end_) close_segment();
  }

  Rules rules_;
  TrainingPlan plan_;
  Phase phase_ = Phase::starting;
  DataPosition position_;
  std::uint64_t next_example_ = 0;  // the first example that is in no batch yet
  std::uint64_t segment_end_ = 0;
  std::map<std::uint64_t, std::uint64_t> unassigned_;  // the counts of batches, by their first example
  std::map<std::size_t, Held> outstanding_;            // by worker
  std::vector<BatchAssignment> accepted_;              // for the next step
  std::size_t settled_ = 0;                            // the same, with the batches that had no gradient
  std::deque<std::size_t> idle_;
  std::uint64_t last_serial_ = 0;
  std::optional<Duration> longest_;        // that a batch has taken, fading with later ones
  std::map<std::size_t, TimePoint> away_;  // the workers that have not come back from a batch, whether it counts or not
  bool has_chief_left_ = false;
  bool is_stopping_ = false;
  std::vector<Action> actions_;
};

}  // namespace lockstep::detail
