// A module's tensors, and the check that all replicas have the same ones.
#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/interop/detail/torch/hooks.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace lockstep::detail {

struct ModuleTensor {
  std::string name;
  torch::Tensor tensor;
};

/// A module's parameters and buffers: each defined tensor once, though layers may share it, in the order of their
/// registration.
struct ModuleTensors {
  explicit ModuleTensors(const torch::nn::Module& module) {
    std::unordered_set<const void*> seen;
    const auto is_new = [&](const torch::Tensor& tensor) {
      return tensor.defined() && seen.insert(tensor.unsafeGetTensorImpl()).second;
    };
    for (const auto& item : module.named_parameters()) {
      if (is_new(item.value())) (item.value().requires_grad() ? trained : frozen).push_back({item.key(), item.value()});
    }
    for (const auto& item : module.named_buffers()) {
      if (is_new(item.value())) buffers.push_back({item.key(), item.value()});
    }
  }

  std::vector<ModuleTensor> trained;
  std::vector<ModuleTensor> frozen;
  std::vector<ModuleTensor> buffers;
};

/// Why this replica cannot wrap these, or nothing.
[[nodiscard]] inline std::string obstacle_in(const ModuleTensors& inventory, torch::Device device) {
  for (const auto* list : {&inventory.trained, &inventory.frozen, &inventory.buffers}) {
    const bool is_trained = list == &inventory.trained;
    for (const auto& [name, tensor] : *list) {
      const std::string which = in_quotes(name, 200);
      if (tensor.device() != device && (is_trained || !tensor.is_cpu())) {
        return text(which, " is on ", tensor.device().str(), ", but the replica is on ", device.str(),
                    "; move the module there before you wrap it");
      }
      if (tensor.layout() != torch::kStrided || tensor.is_quantized()) return which + " is not a plain dense tensor";
      if (!is_trained) continue;
      const torch::ScalarType type = tensor.scalar_type();
      if (type != torch::kFloat && type != torch::kDouble && type != torch::kHalf && type != torch::kBFloat16) {
        return text(which, " is of type ", c10::toString(type),
                    ", but gradients must be Float, Double, Half or BFloat16");
      }
      if (!tensor.is_leaf()) return which + " is computed from another tensor, so backward gives it no gradient";
      if (GradientHooks::is_taken(tensor)) {
        return which + " is wrapped already; wrap a module once, and give each replica a module of its own";
      }
    }
  }
  return {};
}

/// For each tensor, its kind, its number, its type and its shape.
[[nodiscard]] inline std::vector<Setting> settings_of(const ModuleTensors& inventory) {
  std::vector<Setting> settings;
  const auto add = [&](std::string_view kind, const std::vector<ModuleTensor>& list) {
    std::size_t number = 0;
    for (const ModuleTensor& each : list) {
      const torch::Tensor& tensor = each.tensor;
      const std::string strides = tensor.is_contiguous() ? std::string{} : c10::str(" with strides ", tensor.strides());
      settings.emplace_back(
          each.name, text(kind, " ", number++, " (", c10::toString(tensor.scalar_type()), " ", c10::str(tensor.sizes()),
                          strides, tensor.is_cpu() ? "" : " on a GPU", ")"));
    }
  };
  add("parameter", inventory.trained);
  add("frozen parameter", inventory.frozen);
  add("buffer", inventory.buffers);
  return settings;
}

/// Collective. @throws ConfigError on all replicas, if one cannot wrap its module, or they differ.
template <Device D>
void require_same_module(AnyReplica<D>& replica, const ModuleTensors& inventory, bool broadcasts_buffers) {
  std::string problem = obstacle_in(inventory, torch_device_of(replica));
  if constexpr (kIsOnGpu<D>) {
    const std::vector<int> gpus = replica.all_gather(replica.device().ordinal());
    const auto here = gpus.begin() + (replica.rank() - replica.local_rank());
    if (std::count(here, here + replica.local_size(), replica.device().ordinal()) > 1) {
      problem =
          "it shares its GPU with another replica of its process, and LibTorch has one thread for both their "
          "backward passes; give each a process";
    }
  }
  const ErasedReplica erased = ErasedReplica::of(replica);
  const int first = replica.all_reduce(problem.empty() ? replica.size() : replica.rank(), min);
  if (first != replica.size()) {
    erased.share(problem, static_cast<std::size_t>(first), Purpose::wrap_module);
    throw ConfigError{text("replica ", first, " cannot wrap its module: ", problem)};
  }
  std::vector<Setting> settings = settings_of(inventory);
  settings.emplace_back("broadcast_buffers", broadcasts_buffers);
  require_same(erased, settings, Purpose::wrap_module, "modules", "All need the same model and options.");
}

}  // namespace lockstep::detail
