// LocalSteps without its device's type.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/local_steps_options.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>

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
  LOCKSTEP_DECL ErasedLocalSteps(const State& weights, const ErasedReplica& island, const LocalStepsOptions& options,
                                 const LocalStepsSupport& support);
  LOCKSTEP_DECL ~ErasedLocalSteps();

  LOCKSTEP_DECL void step(Count examples);
  LOCKSTEP_DECL void finish();
  [[nodiscard]] LOCKSTEP_DECL TensorList added_to(TensorList tensors);

 private:
  std::unique_ptr<OuterLoop> loop_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_local_steps.ipp>
#endif
