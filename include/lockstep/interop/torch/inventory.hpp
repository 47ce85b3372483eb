// A module's tensors, and the check that all replicas have the same ones.
#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/interop/torch/hooks.hpp>
#include <lockstep/interop/torch/place.hpp>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace lockstep::detail {

struct ModuleTensor {
  std::string name;
  torch::Tensor tensor;
};

/// Each defined tensor once, though layers may share it, in the order of their registration.
struct TorchInventory {
  explicit TorchInventory(const torch::nn::Module& module) {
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
[[nodiscard]] inline std::string obstacle_in(const TorchInventory& inventory, torch::Device device) {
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

/// A line for each tensor.
[[nodiscard]] inline std::string listing_of(const TorchInventory& inventory) {
  std::string lines;
  const auto add = [&](std::string_view kind, const std::vector<ModuleTensor>& list) {
    for (const auto& [name, tensor] : list) {
      lines +=
          text(kind, " ", in_quotes(name, 200), " (", c10::toString(tensor.scalar_type()), " ",
               c10::str(tensor.sizes()), tensor.is_contiguous() ? "" : c10::str(" with strides ", tensor.strides()),
               tensor.is_cpu() ? "" : " on a GPU", ")\n");
    }
  };
  add("parameter", inventory.trained);
  add("frozen parameter", inventory.frozen);
  add("buffer", inventory.buffers);
  return lines;
}

/// The first line in which `own` is not `chief`, from each.
[[nodiscard]] inline std::string first_difference(std::string_view own, std::string_view chief) {
  const auto same =
      static_cast<std::size_t>(std::mismatch(own.begin(), own.end(), chief.begin(), chief.end()).first - own.begin());
  const std::size_t start = own.substr(0, same).rfind('\n') + 1;
  const auto line = [start](std::string_view lines) {
    return start == lines.size() ? std::string_view{"nothing more"}
                                 : lines.substr(start, lines.find('\n', start) - start);
  };
  return text("it has ", line(own), " where the chief has ", line(chief));
}

/// Collective. `choices` is a line for whatever else must agree. @throws ConfigError on all replicas.
template <Device D>
void require_same_module(AnyReplica<D>& replica, const TorchInventory& inventory, const std::string& choices) {
  const auto text_of = [&](int root, std::string words) {
    words.resize(replica.broadcast(words.size(), root));
    replica.broadcast(words, root);
    return words;
  };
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
  const std::string own = problem.empty() ? choices + "\n" + listing_of(inventory) : "";
  const std::string chief = text_of(0, own);
  if (problem.empty() && own != chief) problem = first_difference(own, chief);
  const int first = replica.all_reduce(problem.empty() ? replica.size() : replica.rank(), min);
  if (first == replica.size()) return;
  throw ConfigError{text("replica ", first, " cannot wrap its module: ", text_of(first, problem))};
}

}  // namespace lockstep::detail
