// GPU memory of the trainer's own. lockstep takes any such memory as a `DeviceSpan`.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/core/device_span.hpp>
#include <lockstep/cuda/device.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "runtime.hpp"

namespace fashion_mnist::gpu {

template <class T>
void clear(lockstep::DeviceSpan<T> values, cudaStream_t stream) {
  check(cudaMemsetAsync(values.data(), 0, values.size() * sizeof(T), stream), "clearing GPU memory");
}

/// Memory on the current GPU. Making and destroying it may wait for that GPU, so keep both out of a step.
template <class T>
class Array {
 public:
  Array() = default;

  /// Zeroes, for what comes later on `stream`. `size` is not 0.
  Array(std::size_t size, cudaStream_t stream) : size_{size} {
    const std::size_t bytes = size * sizeof(T);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), ("allocating " + std::to_string(bytes) + " bytes of GPU memory").c_str());
    memory_.reset(static_cast<T*>(memory));
    clear(span(), stream);
  }

  [[nodiscard]] T* data() const { return memory_.get(); }
  [[nodiscard]] lockstep::DeviceSpan<T> span() const { return lockstep::device_span(data(), size_); }

 private:
  struct Free {
    void operator()(T* memory) const { static_cast<void>(cudaFree(memory)); }
  };

  std::unique_ptr<T, Free> memory_;
  std::size_t size_ = 0;
};

/// Waits for `stream`. A collective that fails leaves garbage, so `copy` throws in that case, as `cudaMemcpy` cannot.
template <class T>
[[nodiscard]] auto download(lockstep::Cuda& device, lockstep::DeviceSpan<T> values, cudaStream_t stream) {
  std::vector<std::remove_const_t<T>> copy(values.size());
  device.copy(values, copy, stream);
  return copy;
}

}  // namespace fashion_mnist::gpu
