// From autograd's hooks to the gradient buckets.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/module.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/interop/torch/gradients.hpp>
#include <lockstep/interop/torch/inventory.hpp>
#include <lockstep/interop/torch/place.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <memory>
#include <vector>

namespace lockstep::detail {

/// Its hooks are those of the tensors and not of their graph nodes, which converting a module would replace in silence.
template <Device D, Wire W>
class TorchReducer {
 public:
  /// Collective.
  TorchReducer(AnyReplica<D> replica, const torch::nn::Module& module, const BucketOptions& buckets,
               bool broadcasts_buffers)
      : replica_{replica},
        device_{torch_device_of(replica_)},
        tensors_{agreed(replica_, module, broadcasts_buffers)},
        gradients_{TorchGradients::make<W>(replica_, tensors_.trained, buckets)},
        broadcasts_buffers_{broadcasts_buffers},
        is_final_(tensors_.trained.size()),
        started_from_{is_final_.size()} {
    for (const auto* list : {&tensors_.trained, &tensors_.frozen, &tensors_.buffers}) broadcast(*list);
    for (std::size_t index = 0; index < tensors_.trained.size(); ++index) {
      torch::autograd::impl::set_post_acc_grad_hooks(tensors_.trained[index].tensor,
                                                     std::make_unique<Hook>(*this, index));
    }
  }
  TorchReducer(const TorchReducer&) = delete;
  TorchReducer& operator=(const TorchReducer&) = delete;
  ~TorchReducer() {
    for (const auto& parameter : tensors_.trained)
      torch::autograd::impl::set_post_acc_grad_hooks(parameter.tensor, nullptr);
  }

  void accumulate(bool is_on) noexcept { is_accumulating_ = is_on; }

 private:
  struct Hook final : torch::autograd::PostAccumulateGradHook {
    Hook(TorchReducer& reducer, std::size_t parameter) : owner{&reducer}, index{parameter} {}
    void operator()(const torch::Tensor& /*parameter*/) override { owner->on_gradient(index); }

    TorchReducer* owner;
    std::size_t index;
  };

  [[nodiscard]] static TorchInventory agreed(AnyReplica<D>& replica, const torch::nn::Module& module,
                                             bool broadcasts_buffers) {
    TorchInventory inventory{module};
    require_same_module(replica, inventory, broadcasts_buffers ? "broadcast_buffers on" : "broadcast_buffers off");
    return inventory;
  }

  void broadcast(const std::vector<ModuleTensor>& list) {
    for (const auto& each : list) broadcast_tensor(replica_, each.tensor);
  }

  [[nodiscard]] static ConfigError refusal(const ModuleTensor& parameter, const char* what) {
    return ConfigError{text("the parameter ", in_quotes(parameter.name, 200), " ", what)};
  }

  void on_gradient(std::size_t index) {
    if (is_accumulating_) return;
    if (is_final_[index]) {
      throw refusal(tensors_.trained[index],
                    "got a second gradient before the first was reduced: an earlier backward() "
                    "threw half-way, or one runs inside another");
    }
    if (const int pass = torch::autograd::get_current_graph_task_id(); pass != pass_) {
      pass_ = pass;
      torch::autograd::Engine::get_default_engine().queue_callback([this] { end_pass(); });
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
      view.copy_(gradient.layout() == torch::kStrided ? gradient : gradient.to_dense());
      gradient = view.detach();
    }
    bridge_.enter();
    is_final_[index] = true;
  }

  /// From the last parameter to the first, so that buckets of several types start in one order on all replicas.
  void start_what_is_final() {
    while (started_from_ > 0 && is_final_[started_from_ - 1]) gradients_.ready(--started_from_);
  }

  void end_pass() {
    const c10::DeviceGuard on_device{device_};
    std::vector<std::uint8_t> is_used(is_final_.size());
    for (std::size_t index = 0; index < is_used.size(); ++index) {
      is_used[index] = tensors_.trained[index].tensor.grad().defined() ? 1 : 0;
      if (!is_final_[index]) collect(index);
    }
    start_what_is_final();
    gradients_.wait();
    bridge_.leave();
    is_final_.assign(is_final_.size(), false);
    started_from_ = is_final_.size();

    replica_.all_reduce(is_used, max);
    for (std::size_t index = 0; index < is_used.size(); ++index) {
      torch::Tensor& gradient = tensors_.trained[index].tensor.mutable_grad();
      if (is_used[index] != 0 && !gradient.defined()) gradient = gradients_.view(index).detach();
    }
    if (broadcasts_buffers_) broadcast(tensors_.buffers);
    for (const auto& parameter : tensors_.frozen) {
      if (parameter.tensor.requires_grad())
        throw refusal(parameter, "was frozen when it was wrapped; wrap the module anew");
    }
  }

  AnyReplica<D> replica_;
  torch::Device device_;
  DefaultStreamBridge bridge_{device_};
  TorchInventory tensors_;
  TorchGradients gradients_;
  bool broadcasts_buffers_;
  bool is_accumulating_ = false;
  std::vector<bool> is_final_;  // in this pass
  std::size_t started_from_;    // the buckets have been told of all parameters from this one on
  int pass_ = -1;               // the last one whose end was asked for
};

}  // namespace lockstep::detail
