// Data-parallel training of a LibTorch module.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>

#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/interop/detail/torch/listing.hpp>
#include <lockstep/interop/detail/torch/optimizer_listing.hpp>
#include <lockstep/interop/detail/torch/reducer.hpp>
#include <lockstep/interop/torch/options.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep {

/// PyTorch's DistributedDataParallel for C++. While it lives, `backward()` returns with each parameter's gradient
/// averaged over the replicas, the same bits on all; buckets travel while the pass goes on. The module is called as
/// before:
///
///     lockstep::TorchDataParallel parallel{replica, model};
///     optimizer.zero_grad();
///     loss_of(model->forward(batch)).backward();
///     optimizer.step();
///
/// Every `backward()` that reaches a parameter is then collective, together with those that run inside it, and throws
/// what a collective throws. A parameter that a replica did not use counts as zeroes there, and one that none used
/// keeps no gradient. Sparse gradients become dense. `backward()` throws `ConfigError` if a parameter has been moved,
/// converted or unfrozen since it was wrapped, if the replicas' buffers differ in shape, with `create_graph`, and after
/// an earlier pass has thrown half-way. Within 64 passes it throws `ConfigError` if a tensor has been added or
/// replaced, and `Drift` if the replicas' parameters differ.
///
/// The option `wire`, or else `W`, compresses float gradients as in `GradientBuckets`. The replica must outlive this,
/// and so must a module that no holder or `shared_ptr` owns. It can be moved but not copied. The module and its
/// gradients may outlive both.
template <Device D = Cpu, Wire W = Wire::exact>
class TorchDataParallel {
 public:
  /// Collective: gives `module` the chief's parameters and buffers. It must be on the replica's device, and be this
  /// replica's own. Destroying the wrapper leaves a plain module, and is not collective.
  /// @throws ConfigError, on all replicas, if their modules or options differ, or a parameter that is trained is on
  /// another device, is not of a floating or complex type, or is wrapped already, if `local_buffers` names none, or if
  /// two replicas of a process share a GPU.
  [[nodiscard]] TorchDataParallel(AnyReplica<D> replica, torch::nn::Module& module, const TorchOptions& options = {})
      : reducer_{std::make_unique<detail::TorchReducer<D, W>>(replica, module, options)} {}

  /// The same for a holder, such as `torch::nn::Sequential`.
  template <class M>
  [[nodiscard]] TorchDataParallel(AnyReplica<D> replica, torch::nn::ModuleHolder<M>& module,
                                  const TorchOptions& options = {})
      : TorchDataParallel{replica, *module, options} {}

  /// While this is on, `backward()` only adds to this replica's gradients, as under `no_sync`. Turn it on for all
  /// micro-batches of a step but the last.
  void accumulate(bool is_on) noexcept { reducer_->accumulate(is_on); }

  /// `others` and the module's parameters and buffers, for a `State`. Each has its name in the module, after `prefix`.
  /// Buffers that are not broadcast are kept for each replica. Not collective.
  /// @throws ConfigError if a name is taken, a tensor has been added or replaced, or a parameter has gaps in memory.
  [[nodiscard]] TensorList tensors(const std::string& prefix = {}, TensorList others = {}) const {
    const detail::WrappedModule& module = reducer_->module();
    detail::list_module(others, prefix, module, detail::whole_parameters(module.tensors_now()), reducer_->rank());
    return others;
  }

  /// The same, with the state and the learning rates of `optimizer`, which must outlive the use of the `State`:
  ///
  ///     const lockstep::State state{replica, parallel.tensors(optimizer)};
  ///
  /// @throws ConfigError as above; if the optimiser trains a tensor that is not the module's, or is of a class of your
  /// own whose `save` keeps nothing.
  [[nodiscard]] TensorList tensors(torch::optim::Optimizer& optimizer, const std::string& prefix = {},
                                   TensorList others = {}) const {
    TensorList all = tensors(prefix, std::move(others));
    detail::list_optimizer(all, prefix, optimizer, detail::whole_parameters(reducer_->module().tensors()),
                           reducer_->rank());
    return all;
  }

  /// Only the parameters that are trained, for a `LocalSteps`. Wrap the module on `split_by_island(replica)` then.
  /// @throws ConfigError as `tensors` does.
  [[nodiscard]] TensorList trained_parameters(const std::string& prefix = {}, TensorList others = {}) const {
    reducer_->module().require_nothing_new();
    for (const auto& [name, tensor] : reducer_->module().tensors().trained)
      detail::list_tensor(others, prefix + name, [held = tensor] { return held; });
    return others;
  }

 private:
  std::unique_ptr<detail::TorchReducer<D, W>> reducer_;
};

/// Takes the device from the replica.
template <Replica R, class M>
TorchDataParallel(R&, M&, const TorchOptions& = {}) -> TorchDataParallel<typename R::device_type>;

}  // namespace lockstep
