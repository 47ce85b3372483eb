// From run-time element types to launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/kernels/convert.hpp>
#include <lockstep/cuda/kernels/gpu_thread.hpp>
#include <lockstep/cuda/kernels/reduce.hpp>
#include <lockstep/cuda/kernels/squares.hpp>
#include <lockstep/cuda/kernels/work.hpp>
#include <lockstep/cuda/runtime.hpp>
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

class Launcher {
 public:
  [[nodiscard]] static KernelTable table() noexcept {
    return {
        .convert = convert, .reduce = reduce, .sum_squares = sum_squares, .sum_parts = sum_parts, .preload = preload};
  }

 private:
  /// Many times what any GPU holds at once. Larger work goes round the grid again.
  static constexpr std::size_t kMostBlocks = std::size_t{1} << 16U;

  /// The types that a kernel is compiled for.
  template <class... Types>
  struct Among {
    /// Calls `visit` with the `Native` of `type`.
    static void pick(ElementType type, auto visit) {
      ((type == element_type_of<Types>() ? visit(std::type_identity<Native<Types>>{}) : void()), ...);
    }
    static void each(auto visit) { (visit(std::type_identity<Native<Types>>{}), ...); }
  };
  using Floats = Among<float, double, fp16, bf16>;
  using Elements = Among<float, double, fp16, bf16, std::int8_t, std::uint8_t, std::int32_t, std::uint32_t,
                         std::int64_t, std::uint64_t>;

  template <class Kernel>
  static void launch(Kernel kernel, std::size_t blocks, cudaStream_t stream) {
    static_assert(sizeof(Kernel) <= 4096 && std::is_trivially_copyable_v<Kernel>);
    std::array<void*, 1> arguments{&kernel};
    const dim3 grid{static_cast<unsigned>(std::min(blocks, kMostBlocks))};
    // CUDA 12.4 and earlier cannot deduce the type.
    check(cudaLaunchKernel<void(Kernel)>(&run_on_grid<Kernel>, grid, dim3{kBlockSize}, arguments.data(), 0, stream),
          "launching a kernel");
  }

  template <class Kernel>
  static void load() {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, &run_on_grid<Kernel>), "loading a kernel");
  }

  static void convert(ElementType from, ElementType to, const Conversion& work, cudaStream_t stream) {
    Floats::pick(from, [&](auto source) { convert_from<typename decltype(source)::type>(to, work, stream); });
  }

  template <class From>
  static void convert_from(ElementType to, const Conversion& work, cudaStream_t stream) {
    Floats::pick(to, [&](auto target) {
      launch(ConvertKernel<From, typename decltype(target)::type>{work}, work.tiles, stream);
    });
  }

  static void reduce(ElementType type, const Reduction& work, cudaStream_t stream) {
    const std::size_t blocks = divide_up(work.count * size_of(type), kVectorBytes * kBlockSize);
    Elements::pick(type,
                   [&](auto element) { launch(ReduceKernel<typename decltype(element)::type>{work}, blocks, stream); });
  }

  static void sum_squares(ElementType type, const Summation& work, cudaStream_t stream) {
    Floats::pick(type, [&](auto element) {
      launch(SquaresKernel<typename decltype(element)::type>{work}, work.blocks, stream);
    });
  }

  static void sum_parts(const Summation& work, cudaStream_t stream) { launch(PartsKernel{work}, work.blocks, stream); }

  template <class From>
  static void load_conversions() {
    Floats::each([](auto target) { load<ConvertKernel<From, typename decltype(target)::type>>(); });
  }

  static void preload() {
    Floats::each([](auto source) { load_conversions<typename decltype(source)::type>(); });
    Elements::each([](auto element) { load<ReduceKernel<typename decltype(element)::type>>(); });
    Floats::each([](auto element) { load<SquaresKernel<typename decltype(element)::type>>(); });
    load<PartsKernel>();
  }
};

}  // namespace lockstep::detail
