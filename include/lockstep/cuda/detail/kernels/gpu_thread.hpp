// All that a kernel knows of the hardware. Kernels touch memory only through this, so tests can run them on the CPU.
#pragma once

#include <lockstep/base/config.hpp>

#ifndef __CUDACC__
#error \
    "lockstep: this file includes the kernels, so compile it with nvcc. With LOCKSTEP_SEPARATE_COMPILATION only \
<lockstep/src.cuh> has them, and any compiler can read <lockstep/cuda.hpp>. Without, a file that makes no strategy can \
include <lockstep/cuda/device.hpp> instead."
#endif

namespace lockstep::detail {

struct GpuThread {
  __device__ static unsigned block() { return blockIdx.x; }
  __device__ static unsigned blocks() { return gridDim.x; }
  __device__ static unsigned index() { return threadIdx.x; }
  __device__ static unsigned block_size() { return blockDim.x; }

  template <class T>
  __device__ static T load(const T* from) {
    return *from;
  }

  template <class T>
  __device__ static void store(T* to, const T& value) {
    *to = value;
  }

  /// The ordinary store, spelled out: nvcc cuts an assignment of converted values into four narrow ones.
  __device__ static void store(uint4* to, const uint4& value) { __stwb(to, value); }
};

}  // namespace lockstep::detail
