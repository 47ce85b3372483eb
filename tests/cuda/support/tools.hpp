// What the body of a GPU test uses, in a child, where doctest's assertions would go unheard.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <source_location>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cuda/support/strategies.hpp"
#include "support/process.hpp"

namespace lockstep::test {

inline void must(bool holds, const std::string& note = "",
                 std::source_location where = std::source_location::current()) {
  if (!holds) throw std::runtime_error{detail::text(where.file_name(), ":", where.line(), " does not hold ", note)};
}

inline void must(cudaError_t status, std::source_location where = std::source_location::current()) {
  must(status == cudaSuccess, cudaGetErrorName(status), where);
}

/// `call` throws a `ConfigError` with `words` in it.
inline void must_refuse(const std::function<void()>& call, const std::string& words,
                        std::source_location where = std::source_location::current()) {
  const std::string outcome = outcome_of([&] {
    call();
    return "no exception";
  });
  must(outcome.starts_with("ConfigError: ") && outcome.find(words) != std::string::npos, outcome, where);
}

[[nodiscard]] inline int current_gpu() {
  int ordinal = -1;
  must(cudaGetDevice(&ordinal));
  return ordinal;
}

/// Holds a stream up, as a long kernel would.
inline void delay(cudaStream_t stream) {
  must(cudaLaunchHostFunc(stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds{30}); }, nullptr));
}

/// Memory from `cudaMalloc` with pinned memory to fill it from and read it into, so that neither waits for the GPU.
template <class T>
class Tensor {
 public:
  explicit Tensor(std::size_t count)
      : count_{count},
        host_{detail::make_pinned_memory(2 * count * sizeof(T))},
        gpu_{detail::make_gpu_memory(count * sizeof(T))} {}

  [[nodiscard]] DeviceSpan<T> span() const { return device_span(reinterpret_cast<T*>(gpu_.get()), count_); }

  void fill(T value, cudaStream_t stream) const {
    std::ranges::fill(half(0), value);
    must(cudaMemcpyAsync(gpu_.get(), half(0).data(), count_ * sizeof(T), cudaMemcpyHostToDevice, stream));
  }

  /// The span holds the values once `stream` has got this far.
  [[nodiscard]] std::span<const T> read(cudaStream_t stream) const {
    must(cudaMemcpyAsync(half(1).data(), gpu_.get(), count_ * sizeof(T), cudaMemcpyDeviceToHost, stream));
    return half(1);
  }

  [[nodiscard]] bool holds(T value, GpuReplica& replica, cudaStream_t stream) const {
    const std::span<const T> values = read(stream);
    replica.synchronize(stream);
    return std::ranges::count(values, value) == std::ssize(values);
  }

 private:
  [[nodiscard]] std::span<T> half(std::size_t index) const {
    return {reinterpret_cast<T*>(host_.get()) + (index * count_), count_};
  }

  std::size_t count_;
  detail::PinnedMemory host_;
  detail::GpuMemory gpu_;  // freed first, which waits for the copies
};

template <class T>
[[nodiscard]] DeviceBuffer<T> upload(GpuReplica& replica, const std::vector<T>& values) {
  auto buffer = allocate<T>(replica, values.size());
  replica.device().copy(values, buffer);
  return buffer;
}

template <class M>
[[nodiscard]] std::vector<typename M::value_type> download(GpuReplica& replica, const M& memory,
                                                           cudaStream_t stream = nullptr) {
  std::vector<typename M::value_type> values(memory.size());
  replica.device().copy(memory, values, stream);
  return values;
}

}  // namespace lockstep::test
