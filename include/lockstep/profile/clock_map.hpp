// From one worker's clock to the chief's.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/recorder.hpp>

namespace lockstep::detail {

struct ClockReading {
  Nanos at = 0;      ///< On this worker's clock.
  Nanos offset = 0;  ///< What to add to get the chief's.
  Nanos error = 0;   ///< The true offset was no further away than this.
};

/// Collective. Nobody leaves a barrier before all have entered it, so each barrier bounds the offset on both sides,
/// whatever route the messages take.
[[nodiscard, gnu::cold]] inline ClockReading read_clocks(const ErasedReplica& replica) {
  constexpr std::size_t kBarriers = 24;
  std::array<Nanos, kBarriers + 1> own{nanos_now()};
  for (std::size_t turn = 1; turn <= kBarriers; ++turn) {
    replica.barrier(Purpose::profile);
    own[turn] = nanos_now();
  }
  std::array<Nanos, kBarriers + 1> chiefs = own;
  replica.broadcast(std::span{chiefs}, 0, Purpose::profile);
  if (replica.rank() == 0) return {.at = own.back()};
  Nanos least = INT64_MIN;
  Nanos most = INT64_MAX;
  for (std::size_t turn = 1; turn <= kBarriers; ++turn) {
    least = std::max(least, chiefs[turn - 1] - own[turn]);
    most = std::min(most, chiefs[turn] - own[turn - 1]);
  }
  // Clocks count from boot, so two that agree this well are one.
  const Nanos offset = least <= 0 && most >= 0 ? 0 : least + ((most - least) / 2);
  return {.at = own.back(), .offset = offset, .error = std::max(most - offset, offset - least)};
}

/// Two readings, between which the clocks are taken to drift apart evenly.
struct ClockMap {
  [[nodiscard]] Nanos to_chiefs(Nanos own) const noexcept {
    if (last.at <= first.at) return own + last.offset;
    const auto since = static_cast<double>(std::clamp(own, first.at, last.at) - first.at);
    const double drift = static_cast<double>(last.offset - first.offset) / static_cast<double>(last.at - first.at);
    return own + first.offset + static_cast<Nanos>(since * drift);
  }

  ClockReading first;
  ClockReading last;
};

}  // namespace lockstep::detail
