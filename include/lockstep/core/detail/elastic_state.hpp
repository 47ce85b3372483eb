// What a worker of an elastic job keeps from one group to the next.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/config.hpp>
#include <lockstep/base/file.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// For each sliced tensor of a state, the `SliceLayout::bounds` of one replica's slice.
using SliceBounds = std::vector<std::vector<std::size_t>>;

/// One replica's slices, end to end.
struct SliceCopy {
  std::size_t replica = 0;
  std::size_t island = 0;  ///< The copies of one island make up the whole tensors.
  SliceBounds bounds{};
  std::size_t bytes = 0;
  std::shared_ptr<std::byte> memory{};
  bool is_filled = false;  ///< Set by the replica that fills it.

  [[nodiscard]] std::span<std::byte> data() const noexcept { return {memory.get(), bytes}; }
};

/// What a worker keeps of one commit's sliced tensors, as the group `generation` has cut them: the slices of its own
/// replicas, and as a rule those of one other worker's.
struct SliceCopies {
  std::uint64_t commit = 0;
  std::uint64_t generation = 0;
  std::vector<SliceCopy> copies{};
};

/// The strategy writes it between groups, and the worker's first replica during one.
struct ElasticState {
  std::uint64_t job = 0;  ///< Random, and the same in all of a job's groups.
  std::uint64_t generation = 0;
  std::uint64_t floor = 0;  ///< The least `stored` that this group may go on from.
  /// Which of the job's commits `snapshot` is, from 1; 0 for none. Two may be of one step, and yet differ.
  std::uint64_t stored = 0;
  std::uint64_t stored_in = 0;  ///< The last generation that has made or resumed that commit.
  bool has_committed = false;   ///< In this group.
  std::vector<std::byte> snapshot;
  std::vector<std::byte> spare;  ///< For a snapshot that may be cut short.
  SliceCopies slices;
  SliceCopies staged;  ///< The next `slices`, until all workers are known to have theirs.
  std::atomic<bool> has_joiners{false};

  /// A folder in which this worker has seen the job's checkpoints. While it is open, no other gets its inode.
  struct OwnFolder {
    std::shared_ptr<const File> open;
    std::uint64_t job = 0;
    std::uint64_t generation = 0;  ///< The last that has made `Checkpoints` there.
  };
  std::map<std::string, OwnFolder> folders;  ///< By path.
  std::mutex folders_mutex;                  ///< After a `split`, several replicas of a worker may each have a folder.

  /// @name Set by a `Recovery`. The function returns a line for the log, and throws no `Error`.
  /// @{
  std::shared_ptr<const void> preemption;
  std::function<std::string(const ElasticState&)> save_last_commit;
  /// @}
};

/// Thrown by all replicas at one commit, to let new workers in. It is no `std::exception`, so that a trainer's own
/// handlers pass it on.
struct Regroup {};

}  // namespace lockstep::detail
