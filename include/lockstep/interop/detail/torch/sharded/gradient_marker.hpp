// What a sharded parameter has for a gradient.
#pragma once

#include <torch/types.h>

#include <lockstep/interop/detail/torch/sharded/lent_tensor.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Stands for a shard's gradient in the module's parameter, and cannot be read. So an optimiser that was given the
/// parameter throws where it would have done nothing. When the module's `zero_grad` drops it, the shard's goes too.
class GradientMarker {
 public:
  /// `why` is the message of LibTorch's exception.
  void put(const torch::Tensor& parameter, const torch::Tensor& shard, std::string why) {
    shard_ = std::make_shared<torch::Tensor>(shard);
    const auto clear = [weak = std::weak_ptr{shard_}](void* /*data*/) {
      if (const auto marked = weak.lock()) std::exchange(*marked, {}).mutable_grad().reset();
    };
    const torch::Tensor marker = without_memory(parameter.sizes(), parameter.options(), clear);
    forbid_reading(marker.storage(), std::move(why));
    storage_ = marker.storage().unsafeGetStorageImpl();
    parameter.mutable_grad() = marker;
  }

  /// Takes it from `parameter`, and leaves the shard its gradient.
  void remove(const torch::Tensor& parameter) {
    const torch::Tensor shard = shard_ ? *shard_ : torch::Tensor{};
    shard_.reset();
    if (!shard.defined()) return;
    const torch::Tensor& gradient = parameter.grad();
    const bool is_in_place = gradient.has_storage() && gradient.storage().unsafeGetStorageImpl() == storage_;
    (is_in_place ? parameter : shard).mutable_grad().reset();  // or it was dropped, though the user still holds it
  }

 private:
  std::shared_ptr<torch::Tensor> shard_;  // defined for as long as the marker exists
  const c10::StorageImpl* storage_ = nullptr;
};

}  // namespace lockstep::detail
