// From run-time element types to launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/kernels/convert.hpp>
#include <lockstep/cuda/detail/kernels/decide.hpp>
#include <lockstep/cuda/detail/kernels/gpu_thread.hpp>
#include <lockstep/cuda/detail/kernels/reduce.hpp>
#include <lockstep/cuda/detail/kernels/squares.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <type_traits>

namespace lockstep::detail {

/// `__grid_constant__` lets a kernel index its argument's arrays without a copy in local memory. The 1 lets
/// the compiler use the registers that it needs; left out, it spills some to fit more blocks on a multiprocessor.
template <class Kernel>
__global__ void __launch_bounds__(kBlockSize, 1) run_on_grid(const __grid_constant__ Kernel kernel) {
  kernel(GpuThread{});
}

/// CUDA's own type for an `Element`.
template <class T>
using Native =
    std::conditional_t<std::is_same_v<T, fp16>, __half, std::conditional_t<std::is_same_v<T, bf16>, __nv_bfloat16, T>>;

/// The entries of the `KernelTable`.
class KernelLauncher {
 public:
  [[nodiscard]] static KernelTable table() noexcept {
    return {.convert = convert,
            .reduce = reduce,
            .sum_squares = sum_squares,
            .sum_parts = sum_parts,
            .decide = decide,
            .preload = preload};
  }

 private:
  /// Many times what any GPU holds at once. Larger work goes round the grid again.
  static constexpr std::size_t kMaxBlocks = std::size_t{1} << 16U;

  /// The types that a kernel is compiled for.
  template <class... Types>
  struct Among {
    /// Calls `visit` with the `Native` of `type`, and returns its status.
    static cudaError_t pick(ElementType type, auto visit) {
      cudaError_t status = cudaErrorInvalidValue;
      ((status = type == element_type_of<Types>() ? visit(std::type_identity<Native<Types>>{}) : status), ...);
      return status;
    }

    /// Calls it with each, up to the first error.
    static cudaError_t each(auto visit) {
      cudaError_t status = cudaSuccess;
      ((status = status == cudaSuccess ? visit(std::type_identity<Native<Types>>{}) : status), ...);
      return status;
    }
  };
  using Floats = Among<float, double, fp16, bf16>;
  using Elements = Among<float, double, fp16, bf16, std::int8_t, std::uint8_t, std::int32_t, std::uint32_t,
                         std::int64_t, std::uint64_t>;

  template <class Kernel>
  static cudaError_t launch(Kernel kernel, std::size_t blocks, cudaStream_t stream) {
    static_assert(sizeof(Kernel) <= 4096 && std::is_trivially_copyable_v<Kernel>);
    std::array<void*, 1> arguments{&kernel};
    const dim3 grid{static_cast<unsigned>(std::min(blocks, kMaxBlocks))};
    // CUDA 12.4 and earlier cannot deduce the type.
    return cudaLaunchKernel<void(Kernel)>(&run_on_grid<Kernel>, grid, dim3{kBlockSize}, arguments.data(), 0, stream);
  }

  template <class Kernel>
  static cudaError_t load() {
    cudaFuncAttributes attributes{};
    return cudaFuncGetAttributes(&attributes, &run_on_grid<Kernel>);
  }

  static cudaError_t convert(ElementType from, ElementType to, const Conversion& work, cudaStream_t stream) {
    return Floats::pick(from,
                        [&](auto source) { return convert_from<typename decltype(source)::type>(to, work, stream); });
  }

  template <class From>
  static cudaError_t convert_from(ElementType to, const Conversion& work, cudaStream_t stream) {
    return Floats::pick(to, [&](auto target) {
      return launch(ConvertKernel<From, typename decltype(target)::type>{work}, work.batch.tiles, stream);
    });
  }

  static cudaError_t reduce(ElementType type, const Reduction& work, cudaStream_t stream) {
    const std::size_t blocks = divide_up(work.count * size_of(type), kVectorBytes * kBlockSize);
    return Elements::pick(type, [&](auto element) {
      return launch(ReduceKernel<typename decltype(element)::type>{work}, blocks, stream);
    });
  }

  static cudaError_t sum_squares(ElementType type, const Summation& work, cudaStream_t stream) {
    return Floats::pick(type, [&](auto element) {
      return launch(SquaresKernel<typename decltype(element)::type>{work}, work.blocks, stream);
    });
  }

  static cudaError_t sum_parts(const PartsSummation& work, cudaStream_t stream) {
    return launch(PartsKernel{work}, divide_up(work.outputs, kBlockSize), stream);
  }

  static cudaError_t decide(const Decision& work, cudaStream_t stream) { return launch(DecideKernel{work}, 1, stream); }

  template <class From>
  static cudaError_t load_conversions() {
    return Floats::each([](auto target) { return load<ConvertKernel<From, typename decltype(target)::type>>(); });
  }

  static cudaError_t preload() {
    cudaError_t status = Floats::each([](auto source) { return load_conversions<typename decltype(source)::type>(); });
    if (status != cudaSuccess) return status;
    status = Elements::each([](auto element) { return load<ReduceKernel<typename decltype(element)::type>>(); });
    if (status != cudaSuccess) return status;
    status = Floats::each([](auto element) { return load<SquaresKernel<typename decltype(element)::type>>(); });
    if (status == cudaSuccess) status = load<PartsKernel>();
    return status == cudaSuccess ? load<DecideKernel>() : status;
  }
};

}  // namespace lockstep::detail
