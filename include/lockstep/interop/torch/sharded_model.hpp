// ZeRO-2 and ZeRO-3 for a LibTorch module.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>

#include <cmath>
#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/interop/detail/torch/listing.hpp>
#include <lockstep/interop/detail/torch/optimizer_listing.hpp>
#include <lockstep/interop/detail/torch/sharded/element_wise.hpp>
#include <lockstep/interop/detail/torch/sharded/runner.hpp>
#include <lockstep/interop/detail/torch/sharded/unit_run.hpp>
#include <lockstep/interop/torch/shard_options.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

/// Returns `forward()`, computed while the weights of a sharded `module` are gathered. They are gathered again when
/// `backward()` reaches the result. That is a tensor or a number, or tuples, ranges and optionals of those, and has all
/// that the loss depends on. Collective if `module` is a `TorchShardedModel`'s, or a unit of it; otherwise a plain
/// call.
/// @throws ConfigError if a unit is run outside the whole module's call or inside another unit's; if `forward` writes
/// to a weight; if a parameter has been added, replaced or unfrozen. What a collective throws.
template <class Forward>
auto run_unit(const torch::nn::Module& module, Forward&& forward) {
  using Result = std::decay_t<std::invoke_result_t<Forward&>>;
  static_assert(!std::is_void_v<Result>,
                "lockstep: run_unit's function must return its result, for backward() to find");
  std::optional<Result> result;
  detail::UnitRegistration::run(module, [&] {
    std::vector<torch::Tensor> tensors;
    detail::collect_tensors(result.emplace(forward()), tensors);
    return tensors;
  });
  return *std::move(result);
}

/// `tensor.detach()` as a plain tensor, which can be reduced although it is a `TorchShardedModel`'s shard, or computed
/// from one. Combining the replicas' results is then up to the caller. Not collective.
[[nodiscard]] inline torch::Tensor to_local(const torch::Tensor& tensor) {
  return detail::ElementWise::unflagged(tensor);
}

/// PyTorch's FullyShardedDataParallel for C++, on a `ShardedModel`. Each replica keeps a flat shard of every parameter,
/// which an element-wise optimiser steps. The module and each of its units compute inside `run_unit`:
///
///     lockstep::TorchShardedModel sharded{replica, model, {.units = {"blocks.*"}}};
///     torch::optim::AdamW optimizer{sharded.parameters()};
///     optimizer.zero_grad();
///     loss_of(model->forward(batch)).backward();
///     optimizer.step();
///
/// Every `backward()` that reaches the module is collective, and adds the replicas' mean to the shards' gradients. All
/// replicas run the same units in the same order, or else get a `Mismatch`. Outside `run_unit`, the module's parameters
/// have only their shapes, and reading one throws a `c10::Error` that names it. `backward()` throws `ConfigError`
/// inside `run_unit`, with `create_graph`, and if the shards have changed since its forward pass; and `Drift`
/// within 64 passes, if copies of a shard differ.
///
/// The replica must outlive this, and so must a module that no holder or `shared_ptr` owns. It can be moved but not
/// copied. Destroying it is not collective, and frees the weights: to keep them, call `unshard` first.
template <Device D = Cpu>
class TorchShardedModel {
 public:
  /// Collective: shards the chief's parameters, and frees those of `module`, which become row-major.
  /// @throws ConfigError, on all replicas, as `TorchDataParallel` and `ShardedModel` do; if `units` names no submodule,
  /// or one inside another; unless all parameters are of one real floating type; if two of them share memory.
  [[nodiscard]] TorchShardedModel(AnyReplica<D> replica, torch::nn::Module& module, const TorchShardOptions& options)
      : runner_{std::make_unique<detail::ShardedRunner<D>>(replica, module, options)} {}

  /// The same for a holder, such as `torch::nn::Sequential`.
  template <class M>
  [[nodiscard]] TorchShardedModel(AnyReplica<D> replica, torch::nn::ModuleHolder<M>& module,
                                  const TorchShardOptions& options)
      : TorchShardedModel{replica, *module, options} {}

  /// This replica's shards, for the optimiser: one for each parameter, with one axis. Some may be empty. Reducing
  /// one, its gradient or what is computed from those throws `ConfigError`; so LBFGS and `clip_grad_norm_` do.
  [[nodiscard]] std::vector<torch::Tensor> parameters() const {
    std::vector<torch::Tensor> shards;
    for (const detail::ShardedParameter& each : runner().units().parameters()) shards.push_back(each.shard());
    return shards;
  }

  /// That of one of the module's parameters, for an optimiser's groups. @throws ConfigError if it is none.
  [[nodiscard]] torch::Tensor shard_of(const torch::Tensor& parameter) const {
    for (const detail::ShardedParameter& each : runner().units().parameters()) {
      if (each.tensor().is_same(parameter)) return each.shard();
    }
    throw ConfigError{"shard_of was given a tensor that is no parameter of the sharded module"};
  }

  /// Collective: as the function of this name, on the gradients of all replicas' shards.
  double clip_by_global_norm(double max_norm) {
    const double most = detail::checked_max_norm(max_norm);
    std::vector<torch::Tensor> gradients;
    torch::Tensor squares =
        torch::zeros({}, torch::dtype(torch::kDouble).device(detail::torch_device_of(runner().replica())));
    for (const torch::Tensor& shard : parameters()) {
      if (!shard.grad().defined()) continue;
      squares +=
          at::linalg_vector_norm(gradients.emplace_back(to_local(shard.grad())), 2, {}, false, torch::kDouble).square();
    }
    const bool is_counted = runner().units().model().copy() == 0;
    const double norm = std::sqrt(runner().replica().all_reduce(is_counted ? squares.item<double>() : 0.0));
    if (detail::is_finite(norm) && norm > most) {
      for (const torch::Tensor& gradient : gradients) gradient.mul_(most / norm);
    }
    return norm;
  }

  /// As `TorchDataParallel::tensors`. The parameters are listed under their own names and shapes, so the files are
  /// those of a plain module. This must outlive the use of the `State`.
  [[nodiscard]] TensorList tensors(const std::string& prefix = {}, TensorList others = {}) const {
    detail::list_module(others, prefix, runner().module(), listed(), rank());
    return others;
  }

  /// The same, with the state and the learning rates of `optimizer`.
  /// @throws ConfigError unless it is LibTorch's SGD, Adam, AdamW, RMSprop or Adagrad, and trains only `parameters()`.
  [[nodiscard]] TensorList tensors(torch::optim::Optimizer& optimizer, const std::string& prefix = {},
                                   TensorList others = {}) const {
    if (!detail::new_state_for(optimizer)) {
      throw ConfigError{"only the state of SGD, Adam, AdamW, RMSprop and Adagrad can be cut into other shards"};
    }
    TensorList all = tensors(prefix, std::move(others));
    detail::list_optimizer(all, prefix, optimizer, listed(), rank());
    return all;
  }

  /// As `TorchDataParallel::trained_parameters`.
  [[nodiscard]] TensorList trained_parameters(const std::string& prefix = {}, TensorList others = {}) const {
    for (const detail::HeldParameter& each : listed()) {
      if (each.is_trained)
        detail::list_tensor(others, prefix + each.name, [shard = each.tensor] { return shard; }, each.slice_or_null());
    }
    return others;
  }

  /// Collective: leaves a plain module with all its weights on every replica, and frees the shards. Every member then
  /// throws `ConfigError`.
  void unshard() {
    runner().unshard();
    runner_.reset();
  }

 private:
  [[nodiscard]] detail::ShardedRunner<D>& runner() const {
    if (!runner_) throw ConfigError{"this TorchShardedModel has been unsharded or moved from"};
    return *runner_;
  }

  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(runner().replica().rank()); }

  [[nodiscard]] std::vector<detail::HeldParameter> listed() const {
    std::vector<detail::HeldParameter> all;
    for (const detail::ShardedParameter& each : runner().units().parameters()) all.push_back(each.listed());
    return all;
  }

  std::unique_ptr<detail::ShardedRunner<D>> runner_;
};

/// Takes the device from the replica.
template <Replica R, class M>
TorchShardedModel(R&, M&, const TorchShardOptions&) -> TorchShardedModel<typename R::device_type>;

}  // namespace lockstep
