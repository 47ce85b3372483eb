// Timing a replica's steps, telling the others, and the shares that follow for each step.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/detail/balance/policy.hpp>
#include <lockstep/data/detail/balance/shares.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The time that a replica takes for an example, without its waits in collectives.
class CostMeter {
 public:
  /// A step begins, with these `examples`, when the replica has been `busy` for so long in all. Unless the work of the
  /// steps before `is_done`, which on a GPU it need not be, this one is timed together with them.
  void begin_step(Nanos busy, std::size_t examples, bool is_done) {
    if (is_done) {
      if (examples_ != 0) costs_.push_back(static_cast<std::uint64_t>(std::max<Nanos>(busy - busy_, 0)) / examples_);
      busy_ = busy;
      examples_ = 0;
    }
    examples_ += examples;
  }

  /// In nanoseconds, over the steps that have ended since the last call; 0 if none had examples. It is the median, so
  /// that a checkpoint or an evaluation between two steps does not count.
  [[nodiscard]] std::uint64_t take() {
    std::vector<std::uint64_t> costs = std::exchange(costs_, {});
    std::ranges::sort(costs);
    return costs.empty() ? 0 : std::max<std::uint64_t>(costs[(costs.size() - 1) / 2], 1);
  }

 private:
  Nanos busy_ = 0;
  std::size_t examples_ = 0;
  std::vector<std::uint64_t> costs_;
};

/// One replica's copy of the shares of each step, which is the same on all.
class Balancer {
 public:
  /// The steps from one exchange of costs to the next.
  static constexpr std::uint64_t kPeriod = 8;

  /// `replica` has a recorder. No replica asks for shares more than `lead` steps past its latest `begin_step`.
  Balancer(const ErasedReplica& replica, const BatchShape& shape, std::size_t lead, bool is_on_gpu)
      : replica_{replica},
        recorder_{replica.context()->recorder},
        shape_{shape},
        lead_{lead},
        is_on_gpu_{is_on_gpu},
        policy_{shape.units(), replica.size()} {
    recorder_->turn_on();
    schedule_from(0);
  }

  /// Any thread may ask.
  [[nodiscard]] std::shared_ptr<const Shares> shares_at(std::uint64_t step) const {
    const std::scoped_lock lock{mutex_};
    auto change = schedule_.begin();
    while (change + 1 != schedule_.end() && change[1].step <= step) ++change;
    return change->shares;
  }

  /// This replica's time for an example in the last period, or 0. It travels with the report on a batch, so balancing
  /// adds no call.
  [[nodiscard]] std::uint64_t cost() const noexcept { return cost_; }

  /// All replicas call it when the loop takes the batch of `step`, with their own `examples`, and each one's `cost`
  /// from its report on that batch. Steps only rise, until `rewind`.
  void begin_step(std::uint64_t step, std::size_t examples, std::span<const std::uint64_t> reported) {
    const Nanos now = nanos_now();
    LocalStepsLink* const link = local_steps_under_way(replica_.context());
    meter_.begin_step(now - recorder_->blocked_until(now), examples,
                      !is_on_gpu_ || link == nullptr || link->has_synchronized());
    const std::uint64_t ended = steps_++;
    if (ended % kPeriod == 0) cost_ = meter_.take();
    if (ended % kPeriod != 1 || ended == 1) return;
    if (link != nullptr) {
      const std::vector<std::uint64_t> costs = link->trade_costs(cost_);
      if (!costs.empty()) observe(step, is_on_gpu_ ? by_island(costs, link->islands()) : costs);
    } else if (!is_on_gpu_) {
      observe(step, reported);
    }
    const std::scoped_lock lock{mutex_};
    while (schedule_.size() > 1 && schedule_[1].step <= step) schedule_.pop_front();
  }

  /// Gives all steps the latest shares. What was read ahead has been thrown away.
  void rewind() {
    const std::scoped_lock lock{mutex_};
    schedule_.erase(schedule_.begin(), schedule_.end() - 1);
  }

 private:
  struct Change {
    std::uint64_t step;
    std::shared_ptr<const Shares> shares;
  };

  /// A GPU's time includes its waits for the others of its island, so all of those count as their slowest.
  [[nodiscard]] static std::vector<std::uint64_t> by_island(std::vector<std::uint64_t> costs,
                                                            std::span<const std::size_t> islands) {
    for (std::size_t rank = 0; rank < costs.size(); ++rank)
      costs[islands[rank]] = std::max(costs[islands[rank]], costs[rank]);
    for (std::size_t rank = 0; rank < costs.size(); ++rank) costs[rank] = costs[islands[rank]];
    return costs;
  }

  void observe(std::uint64_t step, std::span<const std::uint64_t> costs) {
    if (!policy_.observe(costs)) return;
    schedule_from(step + lead_ + 1);
    if (std::has_single_bit(++changes_)) log_shares(step + lead_ + 1);
  }

  void schedule_from(std::uint64_t step) {
    auto shares = std::make_shared<const Shares>(shape_, policy_.shares());
    const std::scoped_lock lock{mutex_};
    schedule_.push_back({.step = step, .shares = std::move(shares)});
  }

  void log_shares(std::uint64_t step) const {
    const std::vector<std::size_t>& units = policy_.shares();
    const auto [least, most] = std::ranges::minmax_element(units);
    const bool are_examples = shape_.units() == shape_.global_batch;
    replica_.log(LogLevel::info,
                 text("sharing ",
                      counted(shape_.units(), shape_.shards != 0 ? "shard"
                                              : are_examples     ? "example"
                                                                 : "part"),
                      " by speed from step ", step, ": replica ", least - units.begin(), " takes the fewest, ", *least,
                      ", and replica ", most - units.begin(), " the most, ", *most));
  }

  ErasedReplica replica_;
  std::shared_ptr<Recorder> recorder_;
  BatchShape shape_;
  std::size_t lead_;
  bool is_on_gpu_;
  CostMeter meter_;
  std::uint64_t cost_ = 0;
  BalancePolicy policy_;
  std::uint64_t steps_ = 0;
  std::uint64_t changes_ = 0;
  mutable std::mutex mutex_;
  std::deque<Change> schedule_;  // the first holds for all earlier steps too
};

}  // namespace lockstep::detail
