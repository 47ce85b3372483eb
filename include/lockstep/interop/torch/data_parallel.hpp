// Data-parallel training of a LibTorch module.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/interop/detail/torch/reducer.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <memory>
#include <optional>

namespace lockstep {

/// How a `TorchDataParallel` keeps its replicas together. The same on all replicas.
struct TorchOptions {
  /// As in `BucketOptions`.
  Count bucket_bytes = BucketOptions{}.bucket_bytes;

  /// Whether each backward pass ends by giving all replicas the chief's buffers, such as batch norm's running
  /// statistics.
  bool broadcast_buffers = true;

  /// As in `BucketOptions`, for the float gradients. The others go as they are.
  std::optional<Wire> wire{};
};

/// PyTorch's DistributedDataParallel for C++. While it lives, `backward()` returns with each parameter's gradient
/// averaged over the replicas, the same bits on all; buckets travel while the pass goes on. The module is called as
/// before:
///
///     lockstep::TorchDataParallel parallel{replica, model};
///     optimizer.zero_grad();
///     loss_of(model->forward(batch)).backward();
///     optimizer.step();
///
/// Every `backward()` that reaches a parameter is then collective, and throws what a collective throws. A parameter
/// that a replica did not use counts as zeroes there, and one that none used keeps no gradient. Sparse gradients become
/// dense. `backward()` throws `ConfigError` if a parameter has been moved, converted or unfrozen since it was wrapped,
/// with `create_graph`, and after an earlier pass has thrown half-way. A parameter that is added or replaced
/// later is not seen.
///
/// The option `wire`, or else `W`, compresses float gradients as in `GradientBuckets`. The replica must outlive this,
/// which can be moved but not copied. The module and its gradients may outlive both.
template <Device D = Cpu, Wire W = Wire::exact>
class TorchDataParallel {
 public:
  /// Collective: gives `module` the chief's parameters and buffers. It must be on the replica's device, and be this
  /// replica's own. Destroying the wrapper leaves a plain module, and is not collective.
  /// @throws ConfigError, on all replicas, if their modules or options differ, or a parameter that is trained is on
  /// another device, is not of a floating type, or is wrapped already, or if two replicas of a process share a GPU.
  [[nodiscard]] TorchDataParallel(AnyReplica<D> replica, torch::nn::Module& module, const TorchOptions& options = {})
      : reducer_{std::make_unique<detail::TorchReducer<D, W>>(
            replica, module, BucketOptions{.bucket_bytes = options.bucket_bytes, .wire = options.wire},
            options.broadcast_buffers)} {}

  /// The same for a holder, such as `torch::nn::Sequential`.
  template <class M>
  [[nodiscard]] TorchDataParallel(AnyReplica<D> replica, torch::nn::ModuleHolder<M>& module,
                                  const TorchOptions& options = {})
      : TorchDataParallel{replica, *module, options} {}

  /// While this is on, `backward()` only adds to this replica's gradients, as under `no_sync`. Turn it on for all
  /// micro-batches of a step but the last.
  void accumulate(bool is_on) noexcept { reducer_->accumulate(is_on); }

 private:
  std::unique_ptr<detail::TorchReducer<D, W>> reducer_;
};

/// Takes the device from the replica.
template <Replica R, class M>
TorchDataParallel(R&, M&, const TorchOptions& = {}) -> TorchDataParallel<typename R::device_type>;

}  // namespace lockstep
