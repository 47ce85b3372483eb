// A module's tensors in a `TensorList`.
#pragma once

#include <torch/types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <lockstep/interop/detail/torch/wrapped_module.hpp>
#include <lockstep/train/detail/erased_model.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The safetensors name of a real type. @throws ConfigError if it has none.
[[nodiscard]] inline std::string_view stored_type_of(torch::ScalarType type, const std::string& name) {
  constexpr std::pair<torch::ScalarType, std::string_view> kNames[] = {{torch::kFloat, "F32"},
                                                                       {torch::kDouble, "F64"},
                                                                       {torch::kHalf, "F16"},
                                                                       {torch::kBFloat16, "BF16"},
                                                                       {torch::kBool, "BOOL"},
                                                                       {torch::kByte, "U8"},
                                                                       {torch::kChar, "I8"},
                                                                       {torch::kShort, "I16"},
                                                                       {torch::kInt, "I32"},
                                                                       {torch::kLong, "I64"},
                                                                       {torch::kUInt16, "U16"},
                                                                       {torch::kUInt32, "U32"},
                                                                       {torch::kUInt64, "U64"},
                                                                       {torch::kFloat8_e4m3fn, "F8_E4M3"},
                                                                       {torch::kFloat8_e5m2, "F8_E5M2"}};
  for (const auto& [known, stored] : kNames) {
    if (known == type) return stored;
  }
  throw ConfigError{text(in_quotes(name, 200), " is of type ", c10::toString(type), ", which a State cannot hold")};
}

/// Lists the tensor that `find` returns at each use of the state, since LibTorch may give it other memory.
///
/// A state's tensors are row-major and real. So one that is dense in another order is listed in that order, which its
/// name then tells, and a complex one has a last axis of 2. With a `slice`, it is that part of a sharded model's
/// tensor. @throws ConfigError if it has gaps.
inline void list_tensor(TensorList& list, std::string name, std::function<torch::Tensor()> find,
                        const Slice* slice = nullptr) {
  struct Source {
    std::function<torch::Tensor()> find;
    std::uint64_t layout;
    std::size_t count;
  };
  const torch::Tensor tensor = find();
  torch::Tensor values = distinct_elements(tensor);
  if (!values.is_non_overlapping_and_dense()) {
    throw ConfigError{
        text(in_quotes(name, 200), " has gaps in its memory, so a State cannot hold it; make it contiguous")};
  }
  if (!values.is_contiguous()) {
    const std::vector<std::int64_t> axes = axes_in_memory(values);
    values = values.permute(axes);
    name += ".axes_" + c10::Join("_", axes);
  }
  if (values.is_complex()) values = at::view_as_real(values);
  const auto source = std::make_shared<Source>(
      Source{std::move(find), layout_digest_of(tensor), static_cast<std::size_t>(values.numel())});
  const auto locate = [](void* erased, std::size_t /*index*/) {
    const Source& listed = *static_cast<const Source*>(erased);
    const torch::Tensor now = listed.find();
    if (!now.defined() || layout_digest_of(now) != listed.layout) return RawSpan{};  // which the state refuses
    return RawSpan{static_cast<std::byte*>(now.mutable_data_ptr()), listed.count};
  };
  const ErasedTensor erased{stored_type_of(values.scalar_type(), name), WatchedSpan{source, locate}, !values.is_cpu()};
  slice != nullptr ? ErasedModel::list_part(list, name, erased, *slice)
                   : add_replicated(list, name, erased, Axes{values.sizes().vec()});
}

/// Own bytes for which a replica of another job size takes those of one earlier replica.
[[nodiscard]] inline OwnBytes inherited_bytes(std::size_t rank, std::function<std::string()> save,
                                              const std::function<void(const std::string&)>& restore) {
  return {.save = std::move(save),
          .restore = restore,
          .on_resize = [rank, restore](const std::vector<std::string>& saved) { restore(saved[rank % saved.size()]); }};
}

/// A buffer that is one replica's own, and so may have any shape.
struct StoredBuffer {
  std::string name;
  std::string type;
  std::vector<std::int64_t> shape;
  std::string bytes;
};

inline auto fields(StoredBuffer& m) { return std::tie(m.name, m.type, m.shape, m.bytes); }

[[nodiscard]] inline std::string save_buffers(const std::vector<ModuleTensor>& buffers) {
  std::vector<StoredBuffer> all;
  all.reserve(buffers.size());
  for (const auto& [name, tensor] : buffers) {
    const torch::Tensor values = distinct_elements(tensor).cpu().contiguous();
    all.push_back({name, c10::toString(values.scalar_type()), values.sizes().vec(),
                   std::string{std::string_view{static_cast<const char*>(values.const_data_ptr()), values.nbytes()}}});
  }
  return encode(all);
}

/// @throws DataError if `saved` is of other buffers.
inline void restore_buffers(const std::vector<ModuleTensor>& buffers, const std::string& saved) {
  const std::vector<StoredBuffer> all = decode<std::vector<StoredBuffer>>(saved).value_or(std::vector<StoredBuffer>{});
  if (all.size() != buffers.size()) {
    throw DataError{text("each replica keeps ", counted(buffers.size(), "buffer"), " as its own, but ", all.size(),
                         " were stored; give the options local_buffers and broadcast_buffers as they were")};
  }
  for (std::size_t index = 0; const auto& [name, tensor] : buffers) {
    const StoredBuffer& stored = all[index++];
    if (stored.name != name || stored.type != c10::toString(tensor.scalar_type()) ||
        static_cast<std::size_t>(c10::multiply_integers(stored.shape)) * tensor.itemsize() != stored.bytes.size()) {
      throw DataError{text("the buffer ", in_quotes(name, 200), " of type ", c10::toString(tensor.scalar_type()),
                           " was stored as ", in_quotes(stored.name, 200), " of type ", in_quotes(stored.type))};
    }
    const torch::Tensor values = torch::empty(stored.shape, tensor.scalar_type());
    stored.bytes.copy(static_cast<char*>(values.mutable_data_ptr()), stored.bytes.size());
    const torch::Tensor target = distinct_elements(tensor);
    if (target.sizes() == values.sizes()) {
      target.copy_(values);
    } else {
      tensor.set_data(values.to(tensor.device()));
    }
  }
}

/// What a replica has of a parameter: all of it, or with a `slice` that part.
struct HeldParameter {
  std::string name;
  torch::Tensor tensor;
  bool is_trained = false;
  std::optional<Slice> slice{};

  [[nodiscard]] const Slice* slice_or_null() const noexcept { return slice ? &*slice : nullptr; }
};

[[nodiscard]] inline std::vector<HeldParameter> whole_parameters(const ModuleTensors& tensors) {
  std::vector<HeldParameter> all;
  for (const auto* list : {&tensors.trained, &tensors.frozen}) {
    for (const auto& [name, tensor] : *list) all.push_back({name, tensor, list == &tensors.trained});
  }
  return all;
}

/// Lists `parameters` and the shared buffers by their names, and the other buffers as own bytes.
inline void list_module(TensorList& list, const std::string& prefix, const WrappedModule& module,
                        const std::vector<HeldParameter>& parameters, std::size_t rank) {
  module.require_nothing_new();
  const ModuleTensors tensors = module.tensors_now();
  const auto add = [&](const auto& each, const Slice* slice) {
    list_tensor(list, prefix + each.name, [tensor = each.tensor] { return tensor; }, slice);
  };
  for (const HeldParameter& parameter : parameters) add(parameter, parameter.slice_or_null());
  std::vector<ModuleTensor> own = tensors.local_buffers;
  for (const ModuleTensor& buffer : tensors.buffers) {
    const bool is_dense = distinct_elements(buffer.tensor).is_non_overlapping_and_dense();
    module.options().broadcast_buffers&& is_dense ? add(buffer, nullptr) : own.push_back(buffer);
  }
  if (own.empty()) return;
  list.own(prefix + "local_buffers", inherited_bytes(
                                         rank, [own] { return save_buffers(own); },
                                         [own](const std::string& saved) { restore_buffers(own, saved); }));
}

}  // namespace lockstep::detail
