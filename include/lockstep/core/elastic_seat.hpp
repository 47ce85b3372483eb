// What a worker of an elastic job keeps from one group to the next.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace lockstep::detail {

/// The strategy writes it between groups, and the worker's first replica during one.
struct ElasticSeat {
  std::uint64_t job = 0;  ///< Random, and the same in all of a job's groups.
  std::uint64_t generation = 0;
  std::uint64_t floor = 0;  ///< The least `stored` that this group may go on from.
  /// Which of the job's commits `snapshot` is, from 1; 0 for none. Two may be of one step, and yet differ.
  std::uint64_t stored = 0;
  bool has_committed = false;  ///< In this group.
  std::vector<std::byte> snapshot;
  std::vector<std::byte> spare;  ///< For a snapshot that may be cut short.
  std::atomic<bool> has_guests{false};
};

/// Thrown by all replicas at one commit, to let new workers in. It is no `std::exception`, so that a trainer's own
/// handlers pass it on.
struct Regroup {};

}  // namespace lockstep::detail
