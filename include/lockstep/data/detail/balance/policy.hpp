// From the replicas' speeds to their shares. It reads no clock, and has only integers, so all replicas decide alike.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/request.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A state machine that divides the units of a step so that the slowest replica is done soonest.
///
/// It takes a replica's time to be its *cost* times its units. That is wrong by the work that every step has, such as
/// the update, but each change is measured again, and they stop when the times are equal. A *starved* replica, with
/// under half of an equal share, may have a cost that is out of date or is mostly that fixed work. So now and then it
/// gets one more unit for a period, as a *probe*.
///
/// Equal machines often differ for a moment, and following that loses time. So equal shares have hysteresis: it leaves
/// them only on *evidence*, a cumulative sum of what the best shares of each period would have gained in the next.
class BalancePolicy {
 public:
  /// Times a step's units, and times 100, it fits in 64 bits.
  static constexpr std::uint64_t kMaxCost = std::uint64_t{1} << 40U;
  /// The periods from one probe to the next. Within these, probes are expected to take 3% of the time.
  static constexpr std::uint64_t kLeastProbeGap = 8, kMostProbeGap = 128;

  /// What those gains must add up to, less 5 each, in percent of a period.
  static constexpr std::int64_t kEnoughEvidence = 150;

  /// It begins with equal shares of `units`, 1 to 2^16.
  BalancePolicy(std::size_t units, std::size_t replicas) : units_{units}, costs_(replicas) {
    for (std::size_t rank = 0; rank < replicas; ++rank) equal_.push_back(even_shard(units, replicas, rank).count);
    shares_ = settled_ = best_ = equal_;
  }

  /// Each replica's units.
  [[nodiscard]] const std::vector<std::size_t>& shares() const noexcept { return shares_; }

  /// Ends a period, in which each replica took so long for an example; 0 if it had none. Returns whether the shares
  /// have changed.
  bool observe(std::span<const std::uint64_t> measured) {
    for (std::size_t rank = 0; rank < costs_.size(); ++rank) smooth(costs_[rank], std::min(measured[rank], kMaxCost));
    worst_cost_ = std::ranges::max(costs_);
    if (worst_cost_ == 0) return false;
    ++since_probe_;
    const std::vector<std::size_t> before = settled_;
    settle(measured);
    const std::vector<std::size_t> next = settled_ != before ? settled_ : with_any_probe();
    return std::exchange(shares_, next) != next;
  }

 private:
  /// A small difference is mostly noise, and a large one is a change of speed.
  static void smooth(std::uint64_t& cost, std::uint64_t measured) {
    if (measured == 0) return;
    const bool is_near = 2 * measured < 3 * cost && 2 * cost < 3 * measured;
    cost = is_near ? ((3 * cost) + measured + 2) / 4 : measured;
  }

  [[nodiscard]] std::uint64_t cost(std::size_t rank) const { return costs_[rank] != 0 ? costs_[rank] : worst_cost_; }

  /// Of replicas that take as long, the lowest.
  [[nodiscard]] std::size_t slowest(std::span<const std::size_t> shares) const {
    std::size_t found = 0;
    for (std::size_t rank = 1; rank < shares.size(); ++rank) {
      if (shares[rank] * cost(rank) > shares[found] * cost(found)) found = rank;
    }
    return found;
  }

  [[nodiscard]] std::uint64_t step_time(std::span<const std::size_t> shares) const {
    const std::size_t rank = slowest(shares);
    return shares[rank] * cost(rank);
  }

  [[nodiscard]] std::uint64_t units_within(std::uint64_t time) const {
    std::uint64_t units = 0;
    for (std::size_t rank = 0; rank < costs_.size(); ++rank) {
      units += std::min<std::uint64_t>(time / cost(rank), units_);
    }
    return units;
  }

  [[nodiscard]] std::vector<std::size_t> best_shares() const {
    std::uint64_t too_short = 0;
    std::uint64_t enough = units_ * worst_cost_;
    while (enough - too_short > 1) {
      const std::uint64_t middle = (too_short + enough) / 2;
      (units_within(middle) < units_ ? too_short : enough) = middle;
    }
    std::vector<std::size_t> shares(costs_.size());
    std::uint64_t left = units_ - units_within(too_short);
    for (std::size_t rank = 0; rank < shares.size(); ++rank) {
      const std::uint64_t more = left != 0 && enough % cost(rank) == 0 ? 1 : 0;
      shares[rank] = (too_short / cost(rank)) + more;
      left -= more;
    }
    return shares;
  }

  /// By how many percent more than 5 equal shares take longer than `shares`, at these costs or else the smoothed ones.
  [[nodiscard]] std::int64_t gain_of(std::span<const std::size_t> shares, std::span<const std::uint64_t> costs) const {
    std::uint64_t with_equal = 0;
    std::uint64_t with_shares = 1;
    for (std::size_t rank = 0; rank < costs.size(); ++rank) {
      const std::uint64_t each = costs[rank] != 0 ? std::min(costs[rank], kMaxCost) : cost(rank);
      with_equal = std::max(with_equal, equal_[rank] * each);
      with_shares = std::max(with_shares, shares[rank] * each);
    }
    return static_cast<std::int64_t>(100 * with_equal / with_shares) - 105;
  }

  void settle(std::span<const std::uint64_t> measured) {
    evidence_ = std::clamp<std::int64_t>(evidence_ + gain_of(best_, measured), 0, kEnoughEvidence);
    best_ = best_shares();
    const std::int64_t gain = gain_of(best_, costs_);
    if (settled_ == equal_) {
      if (gain <= 0 || evidence_ + gain < kEnoughEvidence) return;
      settled_ = best_;
      evidence_ = kEnoughEvidence;
    } else if (gain <= 0 || evidence_ == 0) {
      settled_ = equal_;
      evidence_ = 0;
    } else if (is_worth_a_change(best_)) {
      settled_ = best_;
    }
  }

  /// Whether a replica is starved, and has a fifth of the step to spare.
  [[nodiscard]] bool is_underused(std::size_t rank, std::uint64_t step) const {
    return 2 * settled_[rank] * settled_.size() < units_ && 5 * settled_[rank] * cost(rank) < 4 * step;
  }

  /// A gain of 5% is. So is any more work for a starved replica, which takes several small steps back to its share.
  [[nodiscard]] bool is_worth_a_change(std::span<const std::size_t> best) const {
    const std::uint64_t now = step_time(settled_);
    if (105 * step_time(best) < 100 * now) return true;
    for (std::size_t rank = 0; rank < best.size(); ++rank) {
      if (best[rank] > settled_[rank] && is_underused(rank, now)) return true;
    }
    return false;
  }

  /// The underused replicas take turns.
  [[nodiscard]] std::vector<std::size_t> with_any_probe() {
    const std::uint64_t now = step_time(settled_);
    for (std::size_t turn = 1; turn <= settled_.size(); ++turn) {
      const std::size_t rank = (probed_ + turn) % settled_.size();
      if (!is_underused(rank, now)) continue;
      std::vector<std::size_t> probe = settled_;
      --probe[slowest(settled_)];
      ++probe[rank];
      const std::uint64_t lost = std::max(step_time(probe), now) - now;
      if (since_probe_ < std::clamp(33 * lost / now, kLeastProbeGap, kMostProbeGap)) break;
      since_probe_ = 0;
      probed_ = rank;
      return probe;
    }
    return settled_;
  }

  std::size_t units_;
  std::vector<std::uint64_t> costs_;  // 0 until measured
  std::uint64_t worst_cost_ = 0;
  std::vector<std::size_t> equal_;
  std::vector<std::size_t> best_;  // for the latest costs
  std::int64_t evidence_ = 0;
  std::vector<std::size_t> settled_;
  std::vector<std::size_t> shares_;  // the same, or with a probe
  std::uint64_t since_probe_ = 0;    // in periods
  std::size_t probed_ = 0;
};

}  // namespace lockstep::detail
