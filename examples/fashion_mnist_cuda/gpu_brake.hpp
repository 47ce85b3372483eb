// What --slow-down does on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <thread>

#include "runtime.hpp"

namespace fashion_mnist::gpu {

/// Calls `enqueue`. With a `factor` above 1, it returns no sooner than that many times what the work took on `stream`.
template <class Enqueue>
void slow_down(double factor, cudaStream_t stream, const Enqueue& enqueue) {
  if (factor <= 1) return enqueue();
  check(cudaStreamSynchronize(stream), "waiting for the GPU");
  const auto began = std::chrono::steady_clock::now();
  enqueue();
  check(cudaStreamSynchronize(stream), "waiting for the GPU");
  std::this_thread::sleep_until(began + ((std::chrono::steady_clock::now() - began) * factor));
}

}  // namespace fashion_mnist::gpu
