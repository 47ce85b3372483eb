// A tensor's squared norm, and whether it is finite.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/kernels/work.hpp>
#include <lockstep/cuda/runtime.hpp>
#include <span>

namespace lockstep {

/// What `Cuda::norm` finds.
struct Norm {
  double squared = 0;  ///< The sum of the squares.
  bool finite = true;  ///< No value is infinite or NaN. Unlike `std::isfinite`, this holds under `-ffast-math`.
};

namespace detail {

/// One pass over the tensor leaves a part for each thread, a second makes those few, and the host adds the rest. Its
/// memory is allocated up front, since allocating may wait for the GPU.
class NormScratch {
 public:
  void enqueue(const KernelTable& kernels, ElementType type, const void* values, std::size_t count,
               cudaStream_t stream) {
    const std::size_t wanted = divide_up(count * size_of(type), kVectorBytes * kBlockSize);
    const auto blocks = static_cast<unsigned>(std::min<std::size_t>(wanted, kMostBlocks));
    last_blocks_ = std::min(blocks, kMostLastBlocks);
    if (blocks == 0) return;
    if (blocks == last_blocks_) return kernels.sum_squares(type, {values, count, parts(few_.get()), blocks}, stream);
    kernels.sum_squares(type, {values, count, parts(many_.get()), blocks}, stream);
    kernels.sum_parts({many_.get(), std::size_t{blocks} * kBlockSize, parts(few_.get()), last_blocks_}, stream);
  }

  /// Once the stream has got past the last `enqueue`.
  [[nodiscard]] Norm result() const {
    Norm norm;
    for (const Squares& part : std::span{parts(few_.get()), std::size_t{last_blocks_} * kBlockSize}) {
      norm.squared += part.sum;
      norm.finite &= part.not_finite == 0;
    }
    return norm;
  }

 private:
  static constexpr unsigned kMostBlocks = 512;
  static constexpr unsigned kMostLastBlocks = 16;

  [[nodiscard]] static Squares* parts(std::byte* memory) { return reinterpret_cast<Squares*>(memory); }

  GpuMemory many_ = make_gpu_memory(sizeof(Squares) * kMostBlocks * kBlockSize);
  PinnedMemory few_ = make_pinned_memory(sizeof(Squares) * kMostLastBlocks * kBlockSize);
  unsigned last_blocks_ = 0;
};

}  // namespace detail
}  // namespace lockstep
