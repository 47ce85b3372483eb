// Refusing what would take one replica's shard for the whole tensor.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/types.h>

#include <algorithm>
#include <array>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string_view>

namespace lockstep::detail {

/// A flag on a tensor that is one replica's part of another. Views and results of such a tensor have it too, and an
/// operation that combines its elements throws `ConfigError`.
///
/// It is a dispatch key, since `clip_grad_norm_` writes through `data()`, which no version counter sees. LibTorch keeps
/// that key for a Python extension, and has no kernel for it.
class ElementWise {
 public:
  static void flag(const torch::Tensor& tensor) {
    static const std::optional<c10::RegistrationHandleRAII> registration = register_fallback();
    Keys::of(tensor) = tensor.key_set().add(kKey);
  }

  /// `tensor.detach()`, without the flag.
  [[nodiscard]] static torch::Tensor unflagged(const torch::Tensor& tensor) {
    torch::Tensor plain = tensor.detach();
    Keys::of(plain) = plain.key_set().remove(kKey);
    return plain;
  }

 private:
  static constexpr c10::DispatchKey kKey = c10::DispatchKey::DeferredInit;

  /// Those that combine elements, have no tag that says so, and return tensors with axes.
  static constexpr auto kUntagged = std::to_array<std::string_view>(
      {"aten::argsort", "aten::cumsum", "aten::matmul", "aten::mm", "aten::mv", "aten::sort", "aten::topk"});

  /// Only a subclass may name a tensor's keys.
  struct Keys : c10::TensorImpl {
    static c10::DispatchKeySet& of(const torch::Tensor& tensor) {
      return tensor.unsafeGetTensorImpl()->*&Keys::key_set_;
    }
  };

  [[nodiscard]] static std::optional<c10::RegistrationHandleRAII> register_fallback() {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (dispatcher.hasBackendFallbackForDispatchKey(kKey))
      return std::nullopt;  // another shared library's copy of this
    return dispatcher.registerFallback(kKey, c10::KernelFunction::makeFromBoxedFunction<&call>(), "lockstep");
  }

  template <class Visit>
  static void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
    for (const c10::IValue& value : values) {
      if (value.isList()) for_each_tensor(value.toListRef(), visit);
      if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
    }
  }

  /// LibTorch runs it for each operation that has a flagged argument.
  static void call(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
    const c10::FunctionSchema& schema = operation.schema();
    bool reads_part = false;  // a single element that was picked from one is none
    for_each_tensor(torch::jit::last(*stack, schema.arguments().size()), [&](const torch::Tensor& argument) {
      reads_part = reads_part || (argument.key_set().has(kKey) && argument.dim() != 0);
    });
    reads_part = reads_part && !schema.name().starts_with("aten::new_");
    const bool combines =
        operation.hasTag(at::Tag::reduction) || std::ranges::find(kUntagged, schema.name()) != kUntagged.end();
    if (reads_part && combines) throw refusal(schema);

    const c10::impl::ExcludeDispatchKeyGuard not_again{kKey};
    operation.callBoxed(stack);
    if (!reads_part) return;
    for_each_tensor(torch::jit::last(*stack, schema.returns().size()), [&](const torch::Tensor& result) {
      if (result.use_count() != 1 || result.key_set().has(kKey)) return;  // an argument, or a view of one
      if (result.dim() == 0) throw refusal(schema);
      flag(result);
    });
  }

  [[nodiscard]] static ConfigError refusal(const c10::FunctionSchema& schema) {
    return ConfigError{
        text(schema.name(),
             " would see only this replica's shard of a parameter or gradient. Clip with the "
             "TorchShardedModel's clip_by_global_norm, and use an element-wise optimiser, which LBFGS is "
             "not. For a sum of your own, all_reduce that of lockstep::to_local(tensor)")};
  }
};

}  // namespace lockstep::detail
