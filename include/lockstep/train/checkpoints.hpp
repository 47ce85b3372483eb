// Saving a trainer's state, and going on from it.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <memory>
#include <optional>
#include <vector>

namespace lockstep {
namespace detail {

struct CheckpointSetup;
struct CheckpointWriters;
template <class T>
class LeakedInChild;
class OtherDisks;
class PsCheckpointer;

}  // namespace detail

/// Which checkpoints are kept, how they are written, and of which run. Of the first three, only the chief's count.
struct CheckpointOptions {
  /// This many of the newest are kept, 1 or more. With 1, there is none to fall back to. The last one before values
  /// became NaN or infinite is kept as well.
  Count keep_last = 3;

  /// With K, the Kth, the 2Kth and so on are kept as well, counting all saves in the folder.
  Count keep_every = 0;

  /// Whether `save` returns once there is a copy of the state in host memory, which threads then write: each writer's
  /// of its part, or else the chief's of all. That memory is kept for the next save.
  bool background = false;

  /// What defines the run, such as its seed and batch size; the same on all replicas. Each checkpoint has them, and
  /// `restore` refuses one that has others.
  std::vector<Setting> settings{};

  /// Whether `restore` takes a checkpoint with other `settings` too.
  bool allow_other_settings = false;

  /// Whether each worker that shares the chief's folder writes a part of the tensors; the same on all replicas. If not
  /// set, they do for a state with a `ShardedModel`.
  std::optional<bool> in_parts{};
};

/// A folder of checkpoints, each with all of a `State`, in a safetensors file or in parts. They go into the chief's,
/// and `restore` looks in every worker's, so they need not share it. A folder belongs to one run, and one job at a time
/// may save there.
///
///     lockstep::Checkpoints checkpoints{state, "runs/a"};
///     if (const auto saved = checkpoints.restore()) data.restore(saved->position);
///     ...
///     checkpoints.save(step, data.position());
///
/// Making one, `restore`, `save` and `wait` are collective. They throw a `DataError` or `ConfigError` on all replicas,
/// and the job can then go on. Destroying it is not collective. It waits for a save in the background: on the chief,
/// for the other writers' parts too, until none has grown for the progress limit, or briefly once the job has failed.
class Checkpoints {
 public:
  /// The chief makes `folder`, a string or a `std::filesystem::path`, and tries a file there.
  /// @throws DataError if it cannot be made, or has no room or cannot be written and holds no checkpoint either;
  /// ConfigError if an option is out of range, the replicas' settings differ, or the state passes a limit.
  LOCKSTEP_DECL Checkpoints(const State& state, const FileName& folder, const CheckpointOptions& options = {});

  /// @name It can be moved but not copied.
  /// @{
  LOCKSTEP_DECL Checkpoints(Checkpoints&& other) noexcept;
  LOCKSTEP_DECL Checkpoints& operator=(Checkpoints&& other) noexcept;
  LOCKSTEP_DECL ~Checkpoints();
  /// @}

  /// Sets the state from the newest sound checkpoint on any worker's disk, whatever number of replicas saved it, and
  /// logs which that was. Returns nothing if no worker has any. Damaged ones are passed over with a warning, and the
  /// next `save` there adds ".damaged" to their names. The file is checked in full before the state is touched.
  /// @throws DataError if all are damaged, or the tensors differ from the state's; ConfigError if the workers have
  /// checkpoints of different runs, the settings differ, own bytes need a `ResizeHook`, or the format is of a later
  /// release. Each lists what it has found.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Restored> restore();

  /// Writes the state as it is now, with `step` and `position`, and then removes the checkpoints that are not kept.
  /// A kill leaves the file whole and synced, or known to be partial. If the save before it has failed in the
  /// background, it makes this one and then throws that.
  /// @throws DataError if it cannot be written, which harms no earlier checkpoint; ConfigError if replicas differ in
  /// `step` or `position`, or the folder's newest checkpoint is of a later step, or is one that this state was neither
  /// restored from nor saved as; Drift, as `State::check_drift` does, after saving the chief's tensors and removing
  /// nothing.
  LOCKSTEP_DECL void save(Count step, const DataPosition& position = {});

  /// Returns once the last save is on disk. @throws DataError if it failed in the background.
  LOCKSTEP_DECL void wait();

 private:
  friend class detail::PsCheckpointer;

  /// `others` may be null.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Restored> restore_with(detail::OtherDisks* others);
  [[nodiscard]] LOCKSTEP_DECL detail::CheckpointWriters& writers();

  std::shared_ptr<const detail::StateCore> state_;
  std::shared_ptr<const detail::CheckpointSetup> setup_;
  std::unique_ptr<detail::LeakedInChild<detail::CheckpointWriters>> writers_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/checkpoints.ipp>
#endif
