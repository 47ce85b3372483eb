// Takes the place of the library's header when kernels run on the doubles, and checks every load and store.
#pragma once

#include <cstring>

#include "doubles/control.hpp"
#include "doubles/grid.hpp"

#define LOCKSTEP_GPU_THREAD_IS_DOUBLE

namespace lockstep::detail {

struct GpuThread {
  static unsigned block() { return blockIdx.x; }
  static unsigned blocks() { return gridDim.x; }
  static unsigned index() { return threadIdx.x; }
  static unsigned block_size() { return blockDim.x; }

  template <class T>
  static T load(const T* from) {
    T value{};
    if (const void* const bytes = doubles::access(from, sizeof(T), alignof(T))) {
      std::memcpy(static_cast<void*>(&value), bytes, sizeof(T));
    } else {
      std::memset(static_cast<void*>(&value), doubles::kGarbage, sizeof(T));
    }
    return value;
  }

  template <class T>
  static void store(T* to, const T& value) {
    if (void* const bytes = doubles::access(to, sizeof(T), alignof(T))) std::memcpy(bytes, &value, sizeof(T));
  }
};

}  // namespace lockstep::detail
