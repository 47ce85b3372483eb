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

/// Whether `name` is `path`, or that of a tensor in the submodule `path`.
[[nodiscard]] inline bool is_under(std::string_view name, std::string_view path) {
  return name.starts_with(path) && (name.size() == path.size() || name[path.size()] == '.');
}

/// A module's parameters and buffers: each defined tensor once, though layers may share it, in the order of their
/// registration.
struct ModuleTensors {
  ModuleTensors(const torch::nn::Module& module, const std::vector<std::string>& local_paths) {
    std::unordered_set<const void*> seen;
    const auto add = [&](std::vector<ModuleTensor>& list, const auto& item) {
      const torch::Tensor& tensor = item.value();
      if (tensor.defined() && seen.insert(tensor.unsafeGetTensorImpl()).second) list.push_back({item.key(), tensor});
    };
    for (const auto& item : module.named_parameters()) add(item.value().requires_grad() ? trained : frozen, item);
    const auto all_buffers = module.named_buffers();
    for (const std::string& path : local_paths) {
      bool is_found = false;
      for (const auto& item : all_buffers) {
        if (!is_under(item.key(), path)) continue;
        add(local_buffers, item);
        is_found = true;
      }
      if (!is_found) unknown_paths.push_back(path);
    }
    for (const auto& item : all_buffers) add(buffers, item);
  }

  std::vector<ModuleTensor> trained;
  std::vector<ModuleTensor> frozen;
  std::vector<ModuleTensor> buffers;
  std::vector<ModuleTensor> local_buffers;
  std::vector<std::string> unknown_paths;  ///< Those of `local_paths` that name no buffer.
};

/// Why the gradient of `tensor`, which is called `which`, cannot be averaged, or nothing.
[[nodiscard]] inline std::string obstacle_to_training(const std::string& which, const torch::Tensor& tensor) {
  const torch::ScalarType type = c10::toRealValueType(tensor.scalar_type());
  if (type != torch::kFloat && type != torch::kDouble && type != torch::kHalf && type != torch::kBFloat16) {
    return text(which, " is of type ", c10::toString(tensor.scalar_type()),
                ", but gradients must be Float, Double or Half, real or complex, or BFloat16");
  }
  if (!tensor.is_leaf()) return which + " is computed from another tensor, so backward gives it no gradient";
  if (GradientHooks::is_taken(tensor)) {
    return which + " is wrapped already; wrap a module once, and give each replica a module of its own";
  }
  return {};
}

/// Why this replica cannot wrap these, or nothing.
[[nodiscard]] inline std::string obstacle_in(const ModuleTensors& inventory, torch::Device device) {
  if (!inventory.unknown_paths.empty()) {
    return text("the option local_buffers has ", in_quotes(inventory.unknown_paths.front(), 200),
                ", which is no buffer and no submodule with one; spell it as named_buffers() does");
  }
  for (const auto* list : {&inventory.trained, &inventory.frozen, &inventory.buffers}) {
    const bool is_trained = list == &inventory.trained;
    for (const auto& [name, tensor] : *list) {
      const std::string which = in_quotes(name, 200);
      if (tensor.device() != device && (is_trained || !tensor.is_cpu())) {
        return text(which, " is on ", tensor.device().str(), ", but the replica is on ", device.str(),
                    "; move the module there before you wrap it");
      }
      if (tensor.layout() != torch::kStrided || tensor.is_quantized()) return which + " is not a plain dense tensor";
      if (std::string obstacle = is_trained ? obstacle_to_training(which, tensor) : ""; !obstacle.empty())
        return obstacle;
    }
  }
  return {};
}

/// Adds each tensor's kind, number, type and shape.
inline void describe_tensors(std::vector<Setting>& settings, std::string_view kind,
                             const std::vector<ModuleTensor>& list) {
  for (std::size_t number = 0; const auto& [name, tensor] : list) {
    const std::string strides = tensor.is_contiguous() ? std::string{} : c10::str(" with strides ", tensor.strides());
    settings.emplace_back(name, text(kind, " ", number++, " (", c10::toString(tensor.scalar_type()), " ",
                                     c10::str(tensor.sizes()), strides, tensor.is_cpu() ? "" : " on a GPU", ")"));
  }
}

/// Collective. `settings` are the wrapper's options.
/// @throws ConfigError on all replicas, if one cannot wrap its module, or they differ.
template <Device D>
void require_same_module(AnyReplica<D>& replica, const ModuleTensors& inventory, std::vector<Setting> settings) {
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
  describe_tensors(settings, "parameter", inventory.trained);
  describe_tensors(settings, "frozen parameter", inventory.frozen);
  describe_tensors(settings, "buffer", inventory.buffers);
  require_same(erased, settings, Purpose::wrap_module, "modules", "All need the same model and options.");
}

}  // namespace lockstep::detail
