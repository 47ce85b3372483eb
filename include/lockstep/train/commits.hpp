// Keeping a trainer's state in memory, for the next group of an elastic job.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/context_state.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <memory>
#include <optional>
#include <string>

namespace lockstep {

namespace detail {

class SliceCopier;

}  // namespace detail

/// The points that an `ElasticMirrored` job can go back to. Each worker keeps the newest in its own host memory: one
/// copy of the replicated tensors, or two if some of those are on a GPU; and two of its own slices, and of those of one
/// other worker. So no single loss, at any moment, loses a commit. Under any other strategy `resume` finds nothing and
/// `commit` does nothing, so one loop serves all.
///
///     lockstep::Commits commits{state};
///     if (const auto resumed = commits.resume()) data.restore(resumed->position);
///     ...
///     if (step % 10 == 0) commits.commit(step, data.position());
///
/// A job has one, which it makes anew in each group, with the same tensors.
class Commits {
 public:
  /// @throws ConfigError, in an elastic job, if the state has own bytes without a `ResizeHook`.
  LOCKSTEP_DECL explicit Commits(const State& state);

  /// Collective, before any `commit`: sets the state to the newest that any worker of this group holds, and sends each
  /// what it lacks of that. Returns nothing if the job has not committed yet.
  /// @throws Error if all workers that held the newest commit, or one of its slices, are lost; ConfigError if it is of
  /// other tensors.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Restored> resume();

  /// Collective, between two steps: keeps the state, with `step` and `position`. When it returns, every worker has its
  /// part. If workers are waiting to join, it leaves the training function instead, by an exception that the strategy
  /// catches and that is no `std::exception`.
  /// @throws ConfigError if replicas differ in `step` or `position`, the step has gone back, or `resume` was not
  /// called; Drift, as `State::check_drift` does, and then the last commit stays.
  LOCKSTEP_DECL void commit(Count step, const DataPosition& position = {});

 private:
  friend class Recovery;

  /// `resume`, but for a commit that is lost it returns nothing, and says in `loss` what has happened.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Restored> try_resume(std::string& loss);

  std::shared_ptr<const detail::StateCore> state_;
  detail::ElasticState* elastic_;                      // null under any other strategy
  std::shared_ptr<const detail::SliceCopier> copier_;  // null without sliced tensors
  std::uint64_t last_step_ = 0;
  bool has_resumed_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/commits.ipp>
#endif
