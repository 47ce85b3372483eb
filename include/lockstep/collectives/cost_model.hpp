// Which algorithm carries a call between hosts. It uses only integers and facts that all hosts share, so all choose
// alike, and no choice depends on timing.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>

namespace lockstep::detail {

/// How the messages of an exchange travel. All routes sum in host order, and so give the same bits.
enum class Route : std::uint8_t {
  pairwise,     ///< Straight from each host to each other one.
  logarithmic,  ///< In `log2(hosts)` rounds, passed on by other hosts.
  star          ///< To host 0 and back.
};

/// The algorithm of one reduction between hosts.
struct InterHostPlan {
  Route route = Route::pairwise;
  bool is_one_shot = true;  ///< Each host gets all the inputs that it needs. If not, it sums a part and spreads that.

  friend bool operator==(const InterHostPlan&, const InterHostPlan&) = default;
};

/// The most that a logarithmic exchange holds: a block from every host.
inline constexpr std::size_t kLogarithmicBytes = kMiB;

/// A latency and bandwidth model of the links between hosts, which picks the cheapest algorithm.
class CostModel {
 public:
  CostModel() = default;

  /// `cores` is what all hosts have together if they are under one kernel, and otherwise 0.
  CostModel(std::size_t hosts, std::size_t cores, Algorithm forced)
      : hosts_{hosts},
        cores_{cores == 0 ? hosts : std::min(cores, hosts)},
        prices_{cores == 0 ? kNetwork : kOneMachine},
        forced_{forced} {}

  /// The route beside `pairwise` that this job uses. It has only one: a host in a star and a host in logarithmic rounds
  /// might not hear from each other, and so not find that they are in different calls.
  [[nodiscard]] Route other_route() const noexcept {
    if (forced_ == Algorithm::logarithmic) return Route::logarithmic;
    if (forced_ == Algorithm::star) return Route::star;
    if (forced_ != Algorithm::automatic || hosts_ <= 2) return Route::pairwise;
    return 2 * cores_ < hosts_ + 2 && hosts_ <= kLargestStar ? Route::star : Route::logarithmic;
  }

  /// For a reduction of `bytes`. With no bytes, it is a barrier.
  [[nodiscard]] InterHostPlan reduction(std::size_t bytes) const noexcept {
    if (hosts_ == 2 && forced_ == Algorithm::automatic) return {.is_one_shot = bytes <= kPairOneShot};
    if (forced_ == Algorithm::one_shot || forced_ == Algorithm::two_shot) {
      return {.is_one_shot = forced_ == Algorithm::one_shot};
    }
    InterHostPlan best{.is_one_shot = false};
    const auto consider = [&](InterHostPlan plan) {
      const bool is_forced = forced_ != Algorithm::automatic && best.route == Route::pairwise;
      if (is_forced || nanoseconds(plan, bytes) < nanoseconds(best, bytes)) best = plan;
    };
    if (forced_ == Algorithm::automatic) consider({});
    if (other_route() == Route::star) consider({Route::star, false});
    if (other_route() == Route::logarithmic) {
      const std::size_t padding = hosts_ * kMaxPadding;
      if (bytes * hosts_ <= kLogarithmicBytes) consider({Route::logarithmic, true});
      if (bytes + padding <= kLogarithmicBytes) consider({Route::logarithmic, false});
    }
    return best;
  }

  /// For an exchange that only spreads what each host has, which is `longest` bytes at most.
  [[nodiscard]] Route spreading(std::size_t longest) const noexcept {
    if (longest == 0) return reduction(0).route;
    if (other_route() != Route::logarithmic || longest * hosts_ > kLogarithmicBytes) return Route::pairwise;
    const bool wins = nanoseconds({Route::logarithmic, true}, longest) < nanoseconds({}, longest);
    return wins || forced_ == Algorithm::logarithmic ? Route::logarithmic : Route::pairwise;
  }

  /// The modelled time of an all-reduce: its rounds, and then the work of the busiest host, or of the busiest core.
  [[nodiscard]] std::uint64_t nanoseconds(InterHostPlan plan, std::size_t bytes) const noexcept {
    const std::uint64_t others = hosts_ - 1;
    const std::uint64_t part = divide_up(bytes, hosts_);
    const auto log = static_cast<std::uint64_t>(64 - std::countl_zero(others));
    Traffic traffic{2, 2 * others, 2 * others * part};
    if (plan.route == Route::logarithmic) {
      traffic = plan.is_one_shot ? Traffic{log, log, others * bytes}
                                 : Traffic{2 * log, 2 * log, ((log * (hosts_ / 2)) + others) * part};
    } else if (plan.route == Route::star) {
      traffic = {2, others, others * bytes * 9 / 8};  // the hub does not get a whole core
    } else if (plan.is_one_shot) {
      traffic = {1, others, others * bytes};
    }
    const std::uint64_t busiest = (traffic.messages * prices_.message) + (traffic.bytes * prices_.kibibyte / kKiB);
    const std::uint64_t in_all = busiest * (plan.route == Route::star ? 2 : hosts_);
    return (traffic.rounds * prices_.round * divide_up(hosts_, cores_)) + std::max(busiest, in_all / cores_);
  }

 private:
  /// In nanoseconds. A message and a KiB are each sent by one host and received by another.
  struct Prices {
    std::uint64_t round = 0;
    std::uint64_t message = 0;
    std::uint64_t kibibyte = 0;
  };

  /// What the busiest host sends, and as much again receives.
  struct Traffic {
    std::uint64_t rounds;
    std::uint64_t messages;
    std::uint64_t bytes;
  };

  static constexpr Prices kOneMachine{.round = 2'000, .message = 8'000, .kibibyte = 500};
  static constexpr Prices kNetwork{.round = 30'000, .message = 8'000, .kibibyte = 820};  // 10 Gb/s, one switch
  /// A pair sends the same bytes either way, so one-shot wins until summing everything twice outweighs a round.
  static constexpr std::size_t kPairOneShot = 128 * kKiB;
  static constexpr std::size_t kLargestStar = 64;
  /// Parts are cut at 16 elements, of up to 16 bytes.
  static constexpr std::size_t kMaxPadding = 256;

  std::uint64_t hosts_ = 1;
  std::uint64_t cores_ = 1;
  Prices prices_;
  Algorithm forced_ = Algorithm::automatic;
};

}  // namespace lockstep::detail
