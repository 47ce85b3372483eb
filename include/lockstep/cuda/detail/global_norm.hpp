// The kernels on either side of the all-reduce of a `NormRequest`.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/converter.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/norm_scratch.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/train/loss_scale_status.hpp>

namespace lockstep::detail {

/// The address of `status->is_culprit`, which the host cannot reach through the pointer. Null for null.
[[nodiscard]] inline std::uint32_t* culprit_flag(LossScaleStatus* status) {
  if (status == nullptr) return nullptr;
  return reinterpret_cast<std::uint32_t*>(reinterpret_cast<std::byte*>(status) + offsetof(LossScaleStatus, is_culprit));
}

/// The memory and the launches of a global norm that stays on the GPU. Each use must run after the one before.
class GlobalNorm {
 public:
  /// It clears its memory on `stream`.
  GlobalNorm(const Kernels& kernels, int replicas, cudaStream_t stream)
      : kernels_{&kernels}, total_bytes_{kLine * static_cast<std::size_t>(replicas)} {
    check(cudaMemsetAsync(total_.get(), 0, total_bytes_, stream), "clearing memory");
  }

  /// The call between `measure` and `apply`. It is padded with zeroes, as a bucket is.
  [[nodiscard]] Request all_reduce(const NormRequest& request) const {
    return {.kind = Collective::all_reduce,
            .type = ElementType::float64,
            .data = total_.get(),
            .count = total_bytes_ / sizeof(double),
            .purpose = request.status == nullptr ? Purpose::device_norm : Purpose::device_verdict};
  }

  /// Three more passes leave one sum, and in none does a thread add more than 64.
  void measure(const NormRequest& request, cudaStream_t stream) const {
    const SquaresPass pass{request.type, request.measured};
    Squares* parts = squares_in(parts_.get());
    pass.enqueue(*kernels_, parts, nullptr, stream);
    std::size_t count = pass.parts();
    for (const unsigned fewer : {SquaresPass::kFewParts, kFewestParts}) {
      if (count <= fewer) continue;
      kernels_->sum_parts({parts, count, parts + count, fewer}, stream);
      parts += count;
      count = fewer;
    }
    kernels_->sum_parts({parts, count, squares_in(total_.get()), 1, culprit_flag(request.status)}, stream);
  }

  void apply(const NormRequest& request, cudaStream_t stream) const {
    kernels_->decide({.total = squares_in(total_.get()),
                      .decided = reinterpret_cast<Decided*>(decided_.get()),
                      .norm = request.norm,
                      .max_norm = request.max_norm,
                      .status = request.status,
                      .growth_interval = request.growth_interval},
                     stream);
    static_assert(offsetof(Decided, factor) == 0);
    Converter scale{*kernels_, request.type, reinterpret_cast<const double*>(decided_.get()), stream};
    for (const auto tensor : request.scaled)
      scale.add(tensor.data(), tensor.data(), tensor.size() / size_of(request.type));
    scale.flush();
  }

 private:
  static constexpr std::size_t kLine = 128;
  static constexpr unsigned kFewestParts = 64;

  const Kernels* kernels_;
  std::size_t total_bytes_;
  GpuMemory parts_ =
      make_gpu_memory(sizeof(Squares) * (SquaresPass::kMaxParts + SquaresPass::kFewParts + kFewestParts));
  GpuMemory total_ = make_gpu_memory(total_bytes_);
  GpuMemory decided_ = make_gpu_memory(sizeof(Decided));
};

}  // namespace lockstep::detail
