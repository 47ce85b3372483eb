// The sizes and times that the algorithms are tuned by. No result depends on any of them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/cpu/private_memory.hpp>

namespace lockstep::detail {

/// Members of a host must agree on the `near` values, and hosts on the `far` ones and the window. So each is a
/// function of facts that they share.
struct Tuning {
  std::size_t near_one_shot = 0;  ///< Up to this many bytes, each member posts everything and sums for itself.
  std::size_t near_cell = 0;      ///< What one member stages for one other in a round.
  std::size_t near_visit = 0;     ///< What a member does in its peers' buffers between two looks at the job's health.
  std::size_t far_one_shot = 0;   ///< Up to this many bytes, each host sends everything and sums for itself.
  std::size_t far_chunk = 0;      ///< What is received from each host before it is summed.
  std::size_t far_lag = 0;        ///< How many chunks of input are sent ahead of this host's own sums.
  std::size_t window = 0;         ///< The size of each of a leader's two relay buffers.
  Duration spin{};                ///< A wait spins this long,
  Duration yield{};               ///< then yields until this much has passed, and then sleeps.
};

/// What a tuning is made from.
struct Circumstances {
  std::size_t members = 1;
  std::size_t hosts = 1;
  bool crowded = false;      ///< This machine has more replicas than cores.
  bool one_machine = false;  ///< All hosts are under one kernel, as containers are, so no link has any delay.
  std::size_t segment = 0;   ///< The user's `segment_bytes`, or 0.
};

[[nodiscard]] inline Tuning tune(const Circumstances& circumstances) {
  using namespace std::chrono_literals;
  const auto [members, hosts, crowded, one_machine, segment] = circumstances;
  const auto whole_lines = [](std::size_t bytes) { return std::max(bytes / kCacheLine, std::size_t{1}) * kCacheLine; };
  // With a core each, what is staged should stay in the level-2 cache. Without, every round costs context switches.
  const std::size_t slot = crowded ? kMiB : 128 * kKiB;
  const std::size_t far_scratch = 4 * kMiB;

  Tuning tuning;
  tuning.near_one_shot = (crowded ? 128 * kKiB : 8 * kKiB) / members;
  tuning.near_cell = whole_lines(std::max(slot / members, std::min(8 * kKiB, kMiB / members)));
  tuning.near_visit = kMiB;
  tuning.far_one_shot = hosts == 2 ? 128 * kKiB : 64 * kKiB / hosts;  // for a pair it sends no extra bytes
  // It fits the level-2 cache, and is a little over a power of two, so that round sizes end with no tiny chunk.
  tuning.far_chunk = whole_lines(std::min(288 * kKiB, far_scratch / hosts));
  tuning.far_lag = one_machine ? 1 : 16;  // enough in flight to cover the delay, and no more
  tuning.window = 2 * kMiB;
  if (segment != 0) {
    tuning.near_cell = whole_lines(std::min(segment, 2 * kMiB / members));
    tuning.near_visit = whole_lines(segment);
    tuning.far_chunk = whole_lines(std::min(segment, far_scratch / hosts));
    tuning.near_one_shot = std::min(tuning.near_one_shot, segment);
    tuning.far_one_shot = std::min(tuning.far_one_shot, segment);
    tuning.window = std::min(tuning.window, 32 * whole_lines(segment));
  }
  tuning.near_one_shot = std::min(tuning.near_one_shot, members * tuning.near_cell);
  tuning.spin = crowded ? 0us : 200us;
  tuning.yield = 2ms;
  return tuning;
}

}  // namespace lockstep::detail
