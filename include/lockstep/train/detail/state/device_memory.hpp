// A GPU's memory, with the device's type erased.
#pragma once

#include <cstddef>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <memory>
#include <span>

namespace lockstep::detail {

/// The operations of a device with memory of its own that a `State` needs, all on one stream.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;

  virtual void download(DeviceSpan<std::byte> from, std::span<std::byte> to) const = 0;
  virtual void upload(std::span<const std::byte> from, DeviceSpan<std::byte> to) const = 0;
  virtual void enqueue(const Request& request) const = 0;
  virtual void synchronize() const = 0;
  virtual void require_host_memory(const void* data) const = 0;
};

/// The `DeviceMemory` of a device of type `D`.
template <class D>
class DeviceMemoryOf final : public DeviceMemory {
 public:
  DeviceMemoryOf(D& device, typename D::Stream stream) : device_{&device}, stream_{stream} {}

  void download(DeviceSpan<std::byte> from, std::span<std::byte> to) const override {
    device_->copy(from, to, stream_);
  }
  void upload(std::span<const std::byte> from, DeviceSpan<std::byte> to) const override {
    device_->copy(from, to, stream_);
  }
  void enqueue(const Request& request) const override { device_->enqueue(request, stream_); }
  void synchronize() const override { device_->synchronize(stream_); }
  void require_host_memory(const void* data) const override { device_->require_host_memory(data); }

 private:
  D* device_;
  typename D::Stream stream_;
};

/// Null if the replica's device works in host memory.
template <class R>
[[nodiscard]] std::shared_ptr<const DeviceMemory> device_memory_of([[maybe_unused]] R& replica,
                                                                   [[maybe_unused]] StreamOf<R> stream) {
  if constexpr (HasStreams<R>) {
    return std::make_shared<DeviceMemoryOf<typename R::device_type>>(replica.device(), stream);
  } else {
    return nullptr;
  }
}

}  // namespace lockstep::detail
