// A tensor over memory that it has only at times.
#pragma once

#include <c10/core/StorageImpl.h>
#include <torch/types.h>

#include <functional>
#include <lockstep/base/config.hpp>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A row-major tensor over no memory. `on_end` runs when it and all its views are gone.
[[nodiscard]] inline torch::Tensor without_memory(torch::IntArrayRef shape, const torch::TensorOptions& options,
                                                  std::function<void(void*)> on_end = nullptr) {
  return at::for_blob(nullptr, shape)
      .deleter(std::move(on_end))
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

/// From now on, reading `storage` throws LibTorch's exception with the message `why`.
inline void forbid_reading(const c10::Storage& storage, std::string why) {
  storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(std::move(why));
}

/// A row-major tensor that owns no memory. Its views, and so all that autograd saves of it, share its storage and
/// follow it to other memory. While it has none, and for good once this has ended, reading any of them throws.
class LentTensor {
 public:
  /// `why_absent` is the message of LibTorch's exception.
  LentTensor(torch::IntArrayRef shape, const torch::TensorOptions& options, std::string why_absent)
      : tensor_{without_memory(shape, options)}, storage_{tensor_.storage()}, why_absent_{std::move(why_absent)} {
    withdraw();
  }
  LentTensor(const LentTensor&) = delete;
  LentTensor& operator=(const LentTensor&) = delete;
  ~LentTensor() { withdraw(); }

  [[nodiscard]] const torch::Tensor& tensor() const noexcept { return tensor_; }

  [[nodiscard]] bool is_storage_of(const torch::Tensor& other) const {
    return other.defined() && other.has_storage() && other.storage().is_alias_of(storage_);
  }

  void lend(void* data) const {
    storage_.unsafeGetStorageImpl()->clear_data_ptr_access_error_msg_();
    storage_.set_data_ptr_noswap({data, storage_.device()});
  }

  void withdraw() const {
    lend(nullptr);
    forbid_reading(storage_, why_absent_);
  }

  /// Before the memory is overwritten: the views that exist get a copy of it, for good.
  void copy_for_views() {
    if (storage_.use_count() == 2) return;  // the two members
    void* const data = storage_.mutable_data();
    storage_.set_data_ptr_noswap(tensor_.clone().storage().set_data_ptr({nullptr, storage_.device()}));
    tensor_ = without_memory(tensor_.sizes(), tensor_.options());
    storage_ = tensor_.storage();
    lend(data);
  }

 private:
  torch::Tensor tensor_;
  c10::Storage storage_;  // a user's `set_data` may give `tensor_` another
  std::string why_absent_;
};

}  // namespace lockstep::detail
