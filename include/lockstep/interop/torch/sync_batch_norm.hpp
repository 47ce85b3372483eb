// A LibTorch layer for batch normalisation over all replicas.
#pragma once

#include <torch/nn/options/batchnorm.h>
#include <torch/nn/pimpl.h>

#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/interop/detail/torch/batch_norm.hpp>
#include <memory>
#include <utility>

namespace lockstep {

/// Batch norm that trains on the statistics of the global batch, as one process would. It takes the place of
/// `torch::nn::BatchNorm1d`, `2d` or `3d`, and has their options, parameters and buffers:
///
///     torch::nn::Sequential block{torch::nn::Conv2d{3, 64, 3}, lockstep::TorchSyncBatchNorm{replica, 64}};
///
/// In training mode its forward and backward passes are collective, on a GPU by way of the host. The replicas' batches
/// may differ in size, and may be empty. In evaluation mode it is a plain batch norm, and no longer needs the replica.
/// It throws what a collective throws; `Mismatch` if the replicas are in different layers of a wrapped module; and
/// `ConfigError` for an input of another shape, a global batch of one value a channel, or `create_graph`.
class TorchSyncBatchNorm : public torch::nn::ModuleHolder<detail::SyncBatchNormImpl> {
 public:
  /// Not collective. `options` may be just the number of channels.
  template <Replica R>
  TorchSyncBatchNorm(R& replica, const torch::nn::BatchNormOptions& options)
      : ModuleHolder{std::make_shared<detail::SyncBatchNormImpl>(detail::ErasedReplica::of<double>(replica), options)} {
  }

  /// @name As for any of LibTorch's holders: an empty one, and one of what `register_module` returns.
  /// @{
  TorchSyncBatchNorm(std::nullptr_t) : ModuleHolder{nullptr} {}          // NOLINT(google-explicit-constructor)
  TorchSyncBatchNorm(std::shared_ptr<detail::SyncBatchNormImpl> module)  // NOLINT(google-explicit-constructor)
      : ModuleHolder{std::move(module)} {}
  /// @}
};

}  // namespace lockstep
