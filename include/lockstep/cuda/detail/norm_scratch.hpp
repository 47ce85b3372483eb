// Computing the norm of many tensors, for the host or for later kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/cuda/norm.hpp>
#include <span>

namespace lockstep::detail {

/// One pass over tensors, which leaves a partial sum for each thread of a grid that depends only on their sizes.
class SquaresPass {
 public:
  static constexpr std::size_t kMaxParts = std::size_t{512} * kBlockSize;
  /// How many the second pass leaves.
  static constexpr unsigned kFewParts = 16 * kBlockSize;

  SquaresPass(ElementType type, ByteTensors tensors) : type_{type}, tensors_{tensors} {
    for (const auto tensor : tensors) parts_ += divide_up(count_of(tensor), TensorBatch::kTile) * kBlockSize;
    parts_ = std::min(parts_, kMaxParts);
  }

  [[nodiscard]] std::size_t parts() const noexcept { return parts_; }

  /// One of `parts` and `fault` is null, as in `Summation`.
  void enqueue(const Kernels& kernels, Squares* parts, std::uint32_t* fault, cudaStream_t stream) const {
    Summation work{.parts = parts, .blocks = static_cast<unsigned>(parts_ / kBlockSize), .fault = fault};
    const auto launch = [&] {
      kernels.sum_squares(type_, work, stream);
      work.adds_to_parts = parts != nullptr;
    };
    for (const auto tensor : tensors_) work.batch.add(tensor.data(), nullptr, count_of(tensor), launch);
    work.batch.flush(launch);
  }

 private:
  [[nodiscard]] std::size_t count_of(DeviceSpan<std::byte> tensor) const { return tensor.size() / size_of(type_); }

  ElementType type_;
  ByteTensors tensors_;
  std::size_t parts_ = 0;
};

[[nodiscard]] inline Squares* squares_in(std::byte* memory) { return reinterpret_cast<Squares*>(memory); }

/// The memory and the launches of `Cuda::norm`. A second pass reduces the partial sums to a few, and the host adds the
/// rest. Its memory is allocated up front, since allocating may wait for the GPU.
class NormScratch {
 public:
  void enqueue(const Kernels& kernels, ElementType type, ByteTensors tensors, cudaStream_t stream) {
    const SquaresPass pass{type, tensors};
    last_parts_ = std::min<std::size_t>(pass.parts(), SquaresPass::kFewParts);
    if (pass.parts() == last_parts_) return pass.enqueue(kernels, squares_in(few_.get()), nullptr, stream);
    pass.enqueue(kernels, squares_in(many_.get()), nullptr, stream);
    kernels.sum_parts({squares_in(many_.get()), pass.parts(), squares_in(few_.get()), SquaresPass::kFewParts}, stream);
  }

  /// Once the stream has got past the last `enqueue`.
  [[nodiscard]] Norm result() const {
    Norm norm;
    for (const Squares& part : std::span{squares_in(few_.get()), last_parts_}) {
      norm.squared += part.sum;
      norm.finite &= part.not_finite == 0;
    }
    return norm;
  }

 private:
  GpuMemory many_ = make_gpu_memory(sizeof(Squares) * SquaresPass::kMaxParts);
  PinnedMemory few_ = make_pinned_memory(sizeof(Squares) * SquaresPass::kFewParts);
  std::size_t last_parts_ = 0;
};

}  // namespace lockstep::detail
