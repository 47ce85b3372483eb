// LocalSteps without its device's type.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/local_steps_options.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <utility>

namespace lockstep::detail {

class OuterLoop;

/// What only a template may name, or every header-only program would compile the kernels.
struct LocalStepsSupport {
  void* device = nullptr;
  const KernelSet* kernels = nullptr;  ///< Those for floats.
  const WireFormat& (*format)(Wire) = nullptr;
};

/// Collective: checks the options, and returns the color of this replica's island.
[[nodiscard]] LOCKSTEP_DECL int island_of(const ErasedReplica& replica, const LocalStepsOptions& options);

/// The implementation of `LocalSteps`, which has the contracts.
class ErasedLocalSteps {
 public:
  template <Replica R>
  ErasedLocalSteps(R& replica, TensorList weights, StreamOf<R> stream, const ErasedReplica& island,
                   const LocalStepsOptions& options, const LocalStepsSupport& support)
      : ErasedLocalSteps{
            State{State::Unsent{}, replica, on_islands(ErasedReplica::of(replica), island, std::move(weights)), stream},
            island, options, support} {}
  LOCKSTEP_DECL ~ErasedLocalSteps();

  LOCKSTEP_DECL void step(Count examples);
  LOCKSTEP_DECL void finish();
  [[nodiscard]] LOCKSTEP_DECL TensorList added_to(TensorList tensors);

 private:
  LOCKSTEP_DECL ErasedLocalSteps(const State& weights, const ErasedReplica& island, const LocalStepsOptions& options,
                                 const LocalStepsSupport& support);

  /// Collective: `weights`, with each rank's island. @throws ConfigError if the replica has a `LocalSteps` already.
  [[nodiscard]] LOCKSTEP_DECL static TensorList on_islands(const ErasedReplica& replica, const ErasedReplica& island,
                                                           TensorList weights);

  std::unique_ptr<OuterLoop> loop_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_local_steps.ipp>
#endif
