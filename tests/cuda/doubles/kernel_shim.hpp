// Included before all else in a file that holds kernels, so that a C++ compiler can build it. There is no
// __syncthreads and no warp function: a kernel that needs one does not compile.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstddef>
#include <functional>
#include <lockstep/cuda/detail/kernels/gpu_thread.hpp>
#include <type_traits>
#include <utility>

#include "doubles/control.hpp"
#include "doubles/grid.hpp"

#ifndef LOCKSTEP_GPU_THREAD_IS_DOUBLE
#error "Link lockstep_cuda_double_kernels before lockstep::lockstep, so that the shadow folder is searched first."
#endif

// grid.hpp has taken the place of this header.
#define __DEVICE_LAUNCH_PARAMETERS_H__

#ifndef __launch_bounds__
#define __launch_bounds__(...)
#endif

namespace lockstep::doubles {

/// A kernel dereferences its pointer parameters itself, so only where they start can be checked here.
template <class Parameter>
Parameter as_kernel_sees(const Parameter& argument) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return static_cast<Parameter>(translate_bytes(argument, 0, 1));
  } else {
    return argument;
  }
}

/// Copies the arguments now, and translates them when the kernel runs.
template <class... Parameters, std::size_t... Index>
auto bind_arguments(void (*kernel)(Parameters...), [[maybe_unused]] void** arguments, std::index_sequence<Index...>) {
  return [kernel, ... copies = *static_cast<const Parameters*>(arguments[Index])] {
    return std::function<void()>{[kernel, ... seen = as_kernel_sees(copies)] { kernel(seen...); }};
  };
}

}  // namespace lockstep::doubles

/// More specialised than cudart's template, which would erase the parameter types.
template <class... Parameters>
// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/ = 0, cudaStream_t stream = nullptr) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "CUDA copies arguments byte by byte");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer parameter takes the room of a pointer
  const std::size_t bytes = (std::size_t{0} + ... + sizeof(Parameters));
  return lockstep::doubles::launch(
      {reinterpret_cast<const void*>(kernel), grid, block, bytes, stream,
       lockstep::doubles::bind_arguments(kernel, arguments, std::index_sequence_for<Parameters...>{})});
}

/// The same for a call that names the kernel's type, as CUDA 12.4 and earlier need.
template <class Kernel>
  requires std::is_function_v<Kernel>
// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name
cudaError_t cudaLaunchKernel(const Kernel* kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                             cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

/// cudart has its template only for nvcc.
template <class... Parameters>
// NOLINTNEXTLINE(readability-identifier-naming): CUDA's name
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
