// The sizes and times that the algorithms are tuned by. No exact result depends on any of them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/cost_model.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>

namespace lockstep::detail {

inline constexpr std::size_t kMaxDefaultSockets = 4;
/// For less, the way through memory to a far core takes longer than it saves.
inline constexpr std::size_t kLeastStreamed = 4 * kKiB;

/// The algorithms' sizes and times. Members of a host must agree on the `intra` values, and hosts on the `inter` ones
/// and the window. So each is a function of facts that they share.
struct Tuning {
  std::size_t intra_one_shot = 0;          ///< Up to this many bytes, each member posts all and sums for itself.
  std::size_t intra_scatter_one_shot = 0;  ///< The same where each wants only a part, which one staged round gives too.
  std::size_t intra_shared_sum = SIZE_MAX;  ///< From this many, the first to finish a one-shot lets the others copy.
  std::size_t intra_prefetch = 0;           ///< How much of its next slot a member fetches after a one-shot.
  std::size_t intra_cell = 0;               ///< What one member stages for one other in a round.
  std::size_t intra_direct_chunk = 0;       ///< Bytes of direct access to peers' buffers between two health checks.
  std::size_t intra_least_piece = 0;        ///< A copy that goes one way is staged in pieces of this or more.
  std::size_t intra_uncached = 0;           ///< Buffers of this size on every member are taken not to fit the caches.
  std::size_t probe_interval = 0;           ///< The bytes between two `DistanceProbe`s; zero for none.
  int far_percent = 0;                      ///< Of the latency of memory, from which another core counts as far.
  CostModel cost_model{};                   ///< Picks the algorithm between hosts.
  std::size_t inter_broadcast = 0;          ///< Up to this many bytes, a root sends everything to each host.
  std::size_t inter_chunk = 0;              ///< What is received from each host before it is summed.
  std::size_t inter_lag = 0;                ///< How many chunks of input are sent ahead of this host's own sums.
  std::size_t coded_lag = 0;                ///< The same for chunks in a wire format, which are shorter.
  std::size_t sockets = 1;                  ///< Connections between two hosts.
  std::size_t window = 0;                   ///< The size of each of a leader's two relay buffers.
  Duration spin{};                          ///< A wait spins this long,
  Duration yield{};                         ///< then yields until this much has passed, and then sleeps.

  [[nodiscard]] std::size_t one_shot_limit(bool scatters) const noexcept {
    return scatters ? intra_scatter_one_shot : intra_one_shot;
  }

  /// How much of a copy of `bytes` to stage at once, so that the two ends work side by side.
  [[nodiscard]] std::size_t piece_of(std::size_t bytes) const noexcept {
    return std::max(intra_least_piece, bytes / 8 / kCacheLine * kCacheLine);
  }
};

/// What a tuning is made from.
struct TuningInputs {
  std::size_t members = 1;
  std::size_t hosts = 1;
  bool crowded = false;  ///< This machine has more replicas than cores.
  /// If all hosts are under one kernel, as containers are, their cores; no link then has any delay. Otherwise 0.
  std::size_t common_cores = 0;
  std::size_t segment = 0;  ///< The user's `segment_bytes`, or 0.
  Algorithm algorithm = Algorithm::automatic;
  std::size_t sockets = 0;  ///< The user's, or 0.
};

[[nodiscard]] inline Tuning tune(const TuningInputs& inputs) {
  using namespace std::chrono_literals;
  const auto [members, hosts, crowded, common_cores, segment, algorithm, sockets] = inputs;
  const bool one_machine = common_cores != 0;
  const auto whole_lines = [](std::size_t bytes) { return std::max(bytes / kCacheLine, std::size_t{1}) * kCacheLine; };
  // What is staged should stay in the level-2 cache. Without a core each, every round costs context switches too.
  const std::size_t slot = crowded ? std::min(32 * kKiB * members, kMiB) : 256 * kKiB;
  const std::size_t inter_scratch = 4 * kMiB;

  Tuning tuning;
  tuning.intra_one_shot = crowded ? 16 * kKiB : std::min(8 * kKiB / members, 2 * kKiB);
  if (crowded && members > 2) tuning.intra_shared_sum = kKiB;
  tuning.intra_prefetch = crowded ? 0 : 4 * kKiB;
  tuning.intra_cell = whole_lines(std::max(slot / members, std::min(8 * kKiB, kMiB / members)));
  tuning.intra_direct_chunk = kMiB;
  tuning.intra_least_piece = crowded ? kMiB : 8 * kKiB;
  tuning.intra_uncached = 32 * kMiB / members;
  tuning.probe_interval = kHasStreamingStores && members > 1 && segment == 0 ? 8 * kMiB : 0;
  tuning.far_percent = 55;
  tuning.cost_model = {hosts, common_cores, algorithm};
  tuning.inter_broadcast = 64 * kKiB / hosts;
  // With those of the hosts that share its core, it fits the level-2 cache. It is a little over a power of two, so that
  // round sizes end with no tiny chunk, and not whole pages, so that chunks start at different offsets in one.
  tuning.inter_chunk = whole_lines(std::min(
      crowded && one_machine ? std::max(432 * kKiB / hosts, 36 * kKiB) : (288 * kKiB) + 256, inter_scratch / hosts));
  tuning.inter_lag = one_machine ? 1 : 16;  // enough in flight to cover the delay, and no more
  tuning.coded_lag = one_machine ? 4 : 32;
  // Clouds limit each connection, and so does its window on a long path. This gives every host four or more.
  tuning.sockets = sockets != 0 ? sockets : one_machine || hosts == 1 ? 1 : divide_up(kMaxDefaultSockets, hosts - 1);
  tuning.window = 2 * kMiB;
  if (segment != 0) {
    tuning.intra_cell = whole_lines(std::min({segment, kMiB / members, kMiB / 2}));
    tuning.intra_direct_chunk = whole_lines(segment);
    tuning.inter_chunk = whole_lines(std::min(segment, inter_scratch / hosts));
    tuning.intra_one_shot = std::min(tuning.intra_one_shot, segment);
    tuning.inter_broadcast = std::min(tuning.inter_broadcast, segment);
    tuning.window = std::min(tuning.window, 32 * whole_lines(segment));
  }
  if (algorithm == Algorithm::one_shot) tuning.intra_one_shot = SIZE_MAX;
  if (algorithm == Algorithm::two_shot) tuning.intra_one_shot = 0;
  tuning.intra_one_shot = std::min(tuning.intra_one_shot, members * tuning.intra_cell);
  tuning.intra_scatter_one_shot = std::min(tuning.intra_one_shot, 4 * kKiB);
  tuning.spin = crowded ? 0us : 200us;
  tuning.yield = 2ms;
  return tuning;
}

}  // namespace lockstep::detail
