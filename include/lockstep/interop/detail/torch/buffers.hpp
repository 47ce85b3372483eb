// Giving all replicas the chief's buffers after a backward pass.
#pragma once

#include <torch/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Buffers that travel together: those on the host packed into one broadcast, and those on a GPU as one group.
class SharedBuffers {
 public:
  explicit SharedBuffers(std::vector<ModuleTensor> buffers) : buffers_{std::move(buffers)} {}

  /// Of their types and shapes now. `broadcast` needs the same on all replicas.
  [[nodiscard]] std::uint64_t layout_digest() const {
    std::uint64_t digest = 0;
    for (const ModuleTensor& buffer : buffers_) digest = digest_of(std::array{digest, layout_digest_of(buffer.tensor)});
    return digest;
  }

  /// Collective. @throws ConfigError on all replicas, that names the buffers whose types or shapes differ.
  void require_same_layout(const ErasedReplica& replica) const {
    std::vector<Setting> settings;
    describe_tensors(settings, "buffer", buffers_);
    require_same(replica, settings, Purpose::end_of_backward, "buffers",
                 "Name a buffer that is each replica's own in the option local_buffers.");
  }

  /// Collective.
  template <Device D>
  void broadcast(AnyReplica<D>& replica) {
    if (replica.size() == 1) return;
    std::vector<torch::Tensor> on_host;
    std::vector<torch::Tensor> on_gpu;
    std::size_t bytes = 0;
    for (const auto& [name, tensor] : buffers_) {
      if (!tensor.is_cpu()) {
        on_gpu.push_back(tensor);
      } else if (tensor.numel() != 0) {
        bytes += on_host.emplace_back(tensor.is_contiguous() ? tensor : distinct_elements(tensor)).nbytes();
      }
    }
    broadcast_tensors(replica, on_gpu);
    if (bytes == 0) return;
    packed_.resize(bytes);
    if (replica.is_chief()) pack(on_host);
    ErasedReplica::of(replica).broadcast(std::span{packed_}, 0, Purpose::end_of_backward);
    if (!replica.is_chief()) unpack(on_host);
  }

 private:
  void pack(const std::vector<torch::Tensor>& tensors) {
    for (std::byte* next = packed_.data(); const torch::Tensor& tensor : tensors) {
      std::memcpy(next, tensor.contiguous().const_data_ptr(), tensor.nbytes());
      next += tensor.nbytes();
    }
  }

  void unpack(const std::vector<torch::Tensor>& tensors) const {
    for (const std::byte* next = packed_.data(); const torch::Tensor& tensor : tensors) {
      const torch::Tensor dense = tensor.contiguous();
      std::memcpy(dense.mutable_data_ptr(), next, tensor.nbytes());
      if (!dense.is_same(tensor)) tensor.copy_(dense);
      next += tensor.nbytes();
    }
  }

  std::vector<ModuleTensor> buffers_;
  std::vector<std::byte> packed_;
};

}  // namespace lockstep::detail
