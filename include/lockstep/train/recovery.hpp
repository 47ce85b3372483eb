// Resuming, committing, saving and pre-emption, in one object.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/preemption.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace lockstep {

/// Where a `Recovery` saves, and how often. All replicas give the same, though their folders may differ.
struct RecoveryOptions {
  /// For checkpoints. Without one, nothing is saved, and signals keep their meaning.
  std::string folder{};

  /// A save follows each step that reaches a multiple of this. With 0, none does.
  Count save_every = 1000;

  /// Likewise for the commits of an elastic job, 1 or more.
  Count commit_every = 10;

  /// How checkpoints are kept and written.
  CheckpointOptions checkpoints{};
};

/// Keeps a trainer's progress under every strategy. It does what `Checkpoints`, `Commits` and `Preemption` do, in the
/// right order:
///
///     lockstep::Recovery recovery{replica, tensors, {.folder = "runs/a"}};
///     data.restore(recovery.start().position);
///     for (const auto& batch : data.repeat(epochs)) {
///       train_on(batch);
///       if (recovery.stops_after(data.position().global_step, data.position())) return;
///     }
///     recovery.save(data.position().global_step, data.position());
///
/// If an elastic job must give up, each worker that has all of the last commit first saves it in the folder, unless
/// that holds a later checkpoint or another job's. Making one, `stops_after` and `save` are collective, and throw what
/// those classes do. It can be moved but not copied.
class Recovery {
 public:
  /// Makes a `State` of `tensors`, and sets it from the job's last commit, or else from the newest checkpoint. With
  /// neither, all replicas get the chief's replicated tensors. A replica is sent what it lacks once, whatever values it
  /// began with. A commit that is lost gives a warning.
  /// @throws Error if there is then no checkpoint; what making a `State` throws. The replicas' tensors may then differ.
  template <Replica R>
  Recovery(R& replica, TensorList tensors, const RecoveryOptions& options = {}, StreamOf<R> stream = {})
      : Recovery{State{State::Unsent{}, replica, std::move(tensors), stream}, options} {
    if (!has_resumed()) state_.send_chiefs_tensors();
  }

  /// The same for a trainer that needs the chief's first weights even when it resumes, and so has made the `State`.
  LOCKSTEP_DECL explicit Recovery(const State& state, const RecoveryOptions& options = {});

  /// For `save_tensors` and `check_drift`; and, unless it `has_resumed`, for `load_tensors`.
  [[nodiscard]] const State& state() const noexcept { return state_; }

  /// Where training goes on: step 0 and the start of the data, unless it has resumed.
  [[nodiscard]] Restored start() const noexcept { return start_.value_or(Restored{}); }

  /// If not, this is the time for `load_tensors`.
  [[nodiscard]] bool has_resumed() const noexcept { return start_.has_value(); }

  /// Call it once `step` steps are done: it saves and commits if they are due. From its first call until the strategy
  /// ends, SIGTERM and SIGUSR1 to any worker ask the job to stop. Then it saves and returns true on all replicas, and
  /// the program should exit with `Preemption::exit_status`. With a folder, it costs a gather of one byte.
  [[nodiscard]] LOCKSTEP_DECL bool stops_after(Count step, const DataPosition& position = {});

  /// Saves now, as at the end of training, unless that has been done. It returns once the checkpoint is on disk.
  LOCKSTEP_DECL void save(Count step, const DataPosition& position = {});

 private:
  LOCKSTEP_DECL void start_saving(Count step, const DataPosition& position);
  [[nodiscard]] LOCKSTEP_DECL bool is_asked_to_stop();

  State state_;
  Commits commits_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Restored> start_;
  std::optional<Restored> saved_;
  std::uint64_t save_every_ = 0;
  std::uint64_t commit_every_ = 0;
  std::uint64_t last_step_ = 0;
  std::uint64_t rounds_ = 0;  // of local steps
  bool owes_commit_ = false;
  std::shared_ptr<const Preemption> preemption_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/recovery.ipp>
#endif
