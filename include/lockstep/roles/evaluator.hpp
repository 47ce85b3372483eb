// The task that follows a job's checkpoints.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <memory>
#include <optional>

namespace lockstep {
namespace detail {

class CheckpointFollower;

}  // namespace detail

/// For the `evaluator` task of a job under `MultiWorkerMirrored`, `ElasticMirrored` or `ParameterServer`. It reads the
/// checkpoint folder, and listens to the chief to know when training ends. The job never waits for it.
///
///     lockstep::Evaluator evaluator{cluster, "runs/a"};
///     lockstep::OneDevice<lockstep::Cpu> alone{{.trace = ""}};  // LOCKSTEP_TRACE is the chief's file
///     const lockstep::State state{alone.replica(), lockstep::TensorList{}.replicated("weights", weights)};
///     while (const auto saved = evaluator.next(state)) report(saved->step, accuracy(weights));
class Evaluator {
 public:
  /// Starts to listen, so make it before anything slow. Of `options` it takes the time limits, the secret and the log.
  /// @throws ConfigError if this task is no evaluator; DataError if the folder cannot be made.
  LOCKSTEP_DECL Evaluator(const Cluster& cluster, const FileName& folder, const Options& options = {});
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  LOCKSTEP_DECL ~Evaluator();

  /// Waits for the next checkpoint, and sets the state's replicated and sliced tensors from it, as `load_tensors` does.
  /// The first is the newest that was there at the start. One that is damaged, or was removed before its turn, is
  /// passed over with a warning. Returns nothing once training has ended well and all were given. It is collective over
  /// the state's replicas, which may share this object.
  /// @throws what the job has failed with, after its last checkpoint; Timeout if no job is found within the join limit;
  /// DataError if the checkpoint lacks one of the tensors.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Restored> next(const State& state);

 private:
  std::unique_ptr<detail::CheckpointFollower> follower_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/roles/impl/evaluator.ipp>
#endif
