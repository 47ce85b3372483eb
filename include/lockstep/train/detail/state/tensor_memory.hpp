// Reading and writing listed tensors, on the host or on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/bytes.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/state/device_memory.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

/// Access to the bytes of listed tensors. One state may have some in host memory and some on its replica's GPU.
class TensorMemory {
 public:
  /// `device` is null for a replica without a GPU.
  explicit TensorMemory(std::shared_ptr<const DeviceMemory> device) : device_{std::move(device)} {}

  /// Waits for what the trainer has enqueued, and throws if the job has failed meanwhile.
  void synchronize() const {
    if (device_) device_->synchronize();
  }

  /// @throws ConfigError if the tensor is not in the kind of memory that its type said.
  void require_placed(const ListedTensor& tensor) const {
    if (tensor.is_on_device && !device_) throw ConfigError{"it is in GPU memory, but the replica has no GPU"};
    if (tensor.layout.held == 0 || !device_) return;
    if (!tensor.is_on_device) return device_->require_host_memory(tensor.data());
    std::byte probe{};
    read(tensor, 0, {&probe, 1});
    read(tensor, tensor.held_bytes() - 1, {&probe, 1});
  }

  /// `offset` counts bytes of what this replica holds.
  void read(const ListedTensor& tensor, std::size_t offset, std::span<std::byte> into) const {
    if (tensor.is_on_device) return device_->download(DeviceSpan{tensor.data() + offset, into.size()}, into);
    copy_bytes(into.data(), tensor.data() + offset, into.size());
  }

  void write(const ListedTensor& tensor, std::size_t offset, std::span<const std::byte> from) const {
    if (tensor.is_on_device) return device_->upload(from, DeviceSpan{tensor.data() + offset, from.size()});
    copy_bytes(tensor.data() + offset, from.data(), from.size());
  }

  /// Collective: gives all replicas the chief's values.
  void broadcast(const ErasedReplica& replica, const ListedTensor& tensor) const {
    const Request request = request_on(std::span{tensor.data(), tensor.held_bytes()}, Collective::broadcast);
    tensor.is_on_device ? device_->enqueue(request) : replica.execute(request);
  }

 private:
  std::shared_ptr<const DeviceMemory> device_;
};

}  // namespace lockstep::detail
