// From autograd's hooks to the gradient buckets.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/nn/module.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/interop/detail/torch/gradients.hpp>
#include <lockstep/interop/detail/torch/hooks.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/order_digest.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <vector>

namespace lockstep::detail {

/// The implementation of `TorchDataParallel`: it copies each gradient into the buckets when autograd has finished it.
template <Device D, Wire W>
class TorchReducer {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  static_assert(!kIsOnGpu<D>,
                "lockstep: TorchDataParallel orders its buckets on LibTorch's default stream; build without "
                "--default-stream per-thread");
#endif

 public:
  /// Collective.
  TorchReducer(AnyReplica<D> replica, const torch::nn::Module& module, const BucketOptions& buckets,
               bool broadcasts_buffers)
      : replica_{replica},
        device_{torch_device_of(replica_)},
        tensors_{agreed(replica_, module, broadcasts_buffers)},
        gradients_{TorchGradients::make<W>(replica_, tensors_.trained, averaging(buckets))},
        broadcasts_buffers_{broadcasts_buffers},
        is_final_(tensors_.trained.size()),
        started_from_{is_final_.size()} {
    for (const auto* list : {&tensors_.trained, &tensors_.frozen, &tensors_.buffers}) broadcast(*list);
    for (std::size_t index = 0; index < tensors_.trained.size(); ++index) {
      hooks_.add(tensors_.trained[index].tensor, [this, index] { on_gradient(index); });
    }
    for (const ModuleTensor& parameter : tensors_.frozen) {
      if (GradientHooks::is_taken(parameter.tensor)) continue;  // another wrapper has it too
      hooks_.add(parameter.tensor,
                 [&parameter] { throw refusal(parameter, "was frozen when it was wrapped; wrap the module anew"); });
    }
  }
  TorchReducer(const TorchReducer&) = delete;
  TorchReducer& operator=(const TorchReducer&) = delete;
  ~TorchReducer() = default;

  void accumulate(bool is_on) noexcept { is_accumulating_ = is_on; }

 private:
  /// On a GPU, a mean would cost the buckets a pass of their own.
  static constexpr bool kScalesInCopy = kIsOnGpu<D>;

  [[nodiscard]] static ModuleTensors agreed(AnyReplica<D>& replica, const torch::nn::Module& module,
                                            bool broadcasts_buffers) {
    ModuleTensors inventory{module};
    require_same_module(replica, inventory, broadcasts_buffers);
    return inventory;
  }

  [[nodiscard]] static BucketOptions averaging(BucketOptions options) {
    options.op = kScalesInCopy ? sum : mean;
    return options;
  }

  void broadcast(const std::vector<ModuleTensor>& list) {
    broadcast_tensors(replica_, list | std::views::transform(&ModuleTensor::tensor));
  }

  [[nodiscard]] static ConfigError refusal(const ModuleTensor& parameter, const char* what) {
    return ConfigError{text("the parameter ", in_quotes(parameter.name, 200), " ", what)};
  }

  void on_gradient(std::size_t index) {
    if (is_accumulating_) return;
    if (!pass_) {
      const auto token = std::make_shared<bool>();
      torch::autograd::Engine::get_default_engine().queue_callback([this, token] { end_pass(); });
      pass_ = token;
    } else if (pass_->expired()) {
      throw ConfigError{"an earlier backward() threw half-way, with some gradients sent; wrap the module anew"};
    } else if (is_final_[index]) {
      throw refusal(tensors_.trained[index], "got a second gradient, from a backward() inside another");
    }
    collect(index);
    start_what_is_final();
  }

  /// Moves a gradient to where it is reduced.
  void collect(std::size_t index) {
    const torch::NoGradGuard no_grad;
    const ModuleTensor& parameter = tensors_.trained[index];
    const torch::Tensor& view = gradients_.view(index);
    if (!parameter.tensor.options().type_equal(view.options()) || parameter.tensor.device() != device_ ||
        parameter.tensor.sizes() != view.sizes()) {
      throw refusal(parameter, "has changed its type, device or shape since it was wrapped; wrap the module last");
    }
    torch::Tensor& gradient = parameter.tensor.mutable_grad();
    if (!gradient.defined()) {
      view.zero_();
    } else if (gradient.requires_grad()) {
      throw refusal(parameter, "got a gradient with create_graph, which cannot be averaged; use torch::autograd::grad");
    } else if (gradient.layout() != torch::kStrided || gradient.data_ptr() != view.data_ptr()) {
      const torch::Tensor dense = gradient.layout() == torch::kStrided ? gradient : gradient.to_dense();
      torch::Tensor target = view.detach();
      kScalesInCopy ? at::mul_out(target, dense, share_) : target.copy_(dense);
      gradient = target;
    } else if (kScalesInCopy) {
      view.mul_(share_);
    }
    bridge_.enter();
    is_final_[index] = true;
  }

  /// From the last parameter to the first, so that buckets of several types start in one order on all replicas.
  void start_what_is_final() {
    while (started_from_ > 0 && is_final_[started_from_ - 1]) {
      order_.record();
      gradients_.ready(--started_from_);
    }
  }

  void end_pass() {
    const c10::DeviceGuard on_device{device_};
    const std::size_t count = is_final_.size();
    std::vector<std::uint64_t> is_used(count);
    for (std::size_t index = 0; index < count; ++index) {
      is_used[index] = tensors_.trained[index].tensor.grad().defined() ? 1 : 0;
      if (!is_final_[index]) collect(index);
    }
    start_what_is_final();
    gradients_.wait();
    bridge_.leave();
    is_final_.assign(count, false);
    started_from_ = count;
    pass_.reset();

    is_used.insert(is_used.end(), {order_.value(), ~order_.value()});  // the greatest and the least, in the same call
    replica_.all_reduce(is_used, max);
    if (is_used[count] != ~is_used[count + 1]) {
      throw Mismatch{
          "replicas reduced the gradients of several wrapped modules in different orders, so those are wrong. If "
          "replicas may use different parameters, put the modules into one, and wrap that."};
    }
    for (std::size_t index = 0; index < count; ++index) {
      torch::Tensor& gradient = tensors_.trained[index].tensor.mutable_grad();
      if (is_used[index] != 0 && !gradient.defined()) gradient = gradients_.view(index).detach();
    }
    if (broadcasts_buffers_) broadcast(tensors_.buffers);
  }

  AnyReplica<D> replica_;
  torch::Device device_;
  torch::Tensor share_ = torch::scalar_tensor(1.0 / replica_.size(), torch::kDouble);
  DefaultStreamBridge bridge_{device_};
  ModuleTensors tensors_;
  TorchGradients gradients_;
  OrderDigest order_{replica_};
  bool broadcasts_buffers_;
  bool is_accumulating_ = false;
  std::vector<bool> is_final_;  // in this pass
  std::size_t started_from_;    // the buckets have been told of all parameters from this one on
  /// Set until a pass has ended well. Autograd keeps the token for as long as that pass runs, inner ones included.
  std::optional<std::weak_ptr<bool>> pass_;
  GradientHooks hooks_;  // last, so that none runs while the rest ends
};

}  // namespace lockstep::detail
