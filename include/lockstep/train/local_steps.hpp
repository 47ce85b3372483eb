// Training over slow links: many steps between exchanges.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/erased_local_steps.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/local_steps_options.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <utility>

namespace lockstep {

/// Collective: the replicas that a `LocalSteps` with these `options` makes this one's island. It is for a
/// `ShardedModel`, which has to be made first. @throws ConfigError on all if an option is not valid, or differs between
/// replicas.
template <Replica R>
[[nodiscard]] Group<typename R::device_type> split_by_island(R& replica, const LocalStepsOptions& options = {}) {
  return replica.split(detail::island_of(detail::ErasedReplica::of(replica), options), "island");
}

/// Streaming DiLoCo. The replicas of one host are an *island*, which trains by itself with your own optimiser. The
/// islands' changes are averaged in the background, a fragment of the weights at a time, and applied with Nesterov
/// momentum.
///
///     lockstep::LocalSteps outer{replica, lockstep::TensorList{}.replicated("weights", weights)};
///     for (const auto& batch : data) {
///       train_on(batch, outer.island());  // reduce and clip there, and not on `replica`
///       outer.step(batch.valid);
///     }
///     outer.finish();
///
/// From a `step` until `finish`, the replica's data sets, `Recovery` and `Preemption` wait for no other island. Making
/// a `State`, saving, restoring and loading call `finish` first, and training goes on from the weights that they leave.
/// Change the weights in no other way than by those and by training.
///
/// Runs with the same islands, options and saves give the same bits. A replica has one at a time, which keeps two or
/// three floats in host memory for each weight that it holds, and can be neither copied nor moved.
template <Device D>
class LocalSteps {
 public:
  /// Collective: gives all replicas the chief's `weights`, which are floats in host or GPU memory. They are replicated,
  /// or sliced so that each island has all of them. They and the replica must outlive it. `stream` is the one that they
  /// are computed on.
  /// @throws ConfigError on all if an option or a tensor is not valid, or differs between replicas.
  template <Replica R>
  LocalSteps(R& replica, TensorList weights, const LocalStepsOptions& options = {}, StreamOf<R> stream = {})
      : island_{split_by_island(replica, options)},
        erased_{replica, std::move(weights),
                stream,  detail::ErasedReplica::of(island_),
                options, {&replica.device(), &detail::best_kernels<float>(), &detail::host_wire_format<float>}} {}

  /// The replicas that stay synchronous with this one. Reduce gradients, clip and read metrics there.
  [[nodiscard]] Group<D>& island() noexcept { return island_; }

  /// Call it after each update, equally often on all replicas. An island's change counts by the `examples` that its
  /// replicas have trained on. It waits only when a fragment is due, and the one before has not arrived.
  /// @throws ConfigError if `examples` is negative, or on all if they have taken different numbers of steps; DataError
  /// on all if they were given different data sets; Drift on all if they began with different weights; and what a
  /// collective throws.
  void step(Count examples = 1) { erased_.step(examples); }

  /// Collective: averages what has not been exchanged yet, so that all replicas have the same weights. More steps may
  /// follow. It does nothing unless one was taken since the last call, and throws as `step` does.
  void finish() { erased_.finish(); }

  /// Returns `tensors` with the outer weights, their momentum and the count of steps, for the `State` of `Recovery`,
  /// `Checkpoints` or `Commits`. This object must outlive that one's use. Its other replicated tensors, such as your
  /// optimiser's, then need to be equal only within an island: a commit keeps each worker's own, and a checkpoint the
  /// chief's.
  [[nodiscard]] TensorList added_to(TensorList tensors) { return erased_.added_to(std::move(tensors)); }

 private:
  Group<D> island_;
  detail::ErasedLocalSteps erased_;
};

/// The device is the replica's.
template <Replica R>
LocalSteps(R&, TensorList, const LocalStepsOptions& = {}, StreamOf<R> = {}) -> LocalSteps<typename R::device_type>;

}  // namespace lockstep
