// What each kernel is given, and the table through which it is launched. Any compiler can read this.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/config.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/train/loss_scale_status.hpp>

namespace lockstep::detail {

// These travel as kernel arguments, which hold 4 KiB. Device code cannot call std::array's members.

inline constexpr unsigned kBlockSize = 256;
inline constexpr std::size_t kVectorBytes = 16;

/// Several tensors for one launch, cut into tiles.
struct TensorBatch {
  static constexpr unsigned kMaxTensors = 96;
  /// A block takes this many elements at a time.
  static constexpr std::size_t kTile = 8192;

  struct Tensor {
    const void* from = nullptr;
    void* to = nullptr;  ///< May be `from` itself if the types are the same.
    std::size_t count = 0;
    std::size_t first_tile = 0;
  };

  /// Calls `launch` first if the batch is full.
  template <class Launch>
  void add(const void* from, void* to, std::size_t count, const Launch& launch) {
    if (count == 0) return;
    if (tensor_count == kMaxTensors) flush(launch);
    tensors[tensor_count++] = {.from = from, .to = to, .count = count, .first_tile = tiles};
    tiles += divide_up(count, kTile);
  }

  /// Calls `launch` unless the batch is empty, and empties it.
  template <class Launch>
  void flush(const Launch& launch) {
    if (tensor_count != 0) launch();
    tensor_count = 0;
    tiles = 0;
  }

  Tensor tensors[kMaxTensors]{};
  unsigned tensor_count = 0;
  std::size_t tiles = 0;
};

/// Scales and casts: packing if the tensors' targets adjoin, unpacking if their sources do.
struct Conversion {
  TensorBatch batch{};
  double factor = 1;
  /// For tensors that are scaled in place: if not null, the factor is read here, and a factor of 1 touches nothing.
  const double* factor_on_gpu = nullptr;
};

/// Combines inputs from first to last, element by element, and writes the result to each output. An output may be the
/// very same memory as an input. With one input it copies the bits.
struct Reduction {
  static constexpr unsigned kMaxBuffers = 16;

  const void* inputs[kMaxBuffers]{};
  void* outputs[kMaxBuffers]{};
  unsigned input_count = 0;
  unsigned output_count = 0;
  /// If not zero, the inputs are this many bytes apart from `inputs[0]` on, and there can be any number.
  std::size_t stride = 0;
  std::size_t count = 0;
  Op op = Op::sum;
  /// Multiplies each input of a bf16 mean, whose sum would otherwise leave the range of fp32.
  float headroom = 1;
};

/// A part of a sum of squares.
struct alignas(kVectorBytes) Squares {
  double sum;
  double not_finite;  ///< How many of the values were infinite or NaN. A double, so that one call sums both.
};

/// Gives each thread of `blocks` blocks a fixed share of the tensors, and writes one `Squares` for each thread. No
/// thread waits for another, and the order of the sum is the same on every GPU.
struct Summation {
  TensorBatch batch{};
  Squares* parts = nullptr;
  unsigned blocks = 0;
  bool adds_to_parts = false;
  /// If not null, there are no parts, and this is set to 1 if a value is not finite.
  std::uint32_t* fault = nullptr;
};

/// Makes `outputs` parts of `count`, which may be none.
struct PartsSummation {
  const Squares* parts = nullptr;
  std::size_t count = 0;
  Squares* sums = nullptr;
  unsigned outputs = 0;
  const std::uint32_t* fault = nullptr;  ///< If not null, it is added to each `not_finite`.
};

/// What a `Decision` finds.
struct alignas(kVectorBytes) Decided {
  double factor;  ///< For the gradients.
  double norm;
};

/// Turns all replicas' squares into a factor, as a `NormRequest` asks: for a `status` if there is one, or else to clip.
struct Decision {
  const Squares* total = nullptr;
  Decided* decided = nullptr;
  double* norm = nullptr;
  double max_norm = 0;
  LossScaleStatus* status = nullptr;
  double growth_interval = 0;
};

/// The boundary between host code and the code that nvcc compiles. Each entry launches on the current GPU, and returns
/// CUDA's status. Work with no elements is not allowed.
struct KernelTable {
  cudaError_t (*convert)(ElementType from, ElementType to, const Conversion&, cudaStream_t);
  cudaError_t (*reduce)(ElementType type, const Reduction&, cudaStream_t);
  cudaError_t (*sum_squares)(ElementType type, const Summation&, cudaStream_t);
  cudaError_t (*sum_parts)(const PartsSummation&, cudaStream_t);
  cudaError_t (*decide)(const Decision&, cudaStream_t);
  /// Loads all kernels, and launches none.
  cudaError_t (*preload)();
};

/// It is defined with the kernels, by <lockstep/cuda.hpp> or <lockstep/src.cuh>.
[[nodiscard]] LOCKSTEP_DECL KernelTable kernel_table() noexcept;

/// The greatest power of two that is at most 1 / `replicas`. Scaling 16-bit floats by it is exact in fp32.
[[nodiscard]] constexpr float headroom_for(int replicas) noexcept {
  float headroom = 1;
  for (int room = 1; room < replicas; room *= 2) headroom /= 2;
  return headroom;
}

}  // namespace lockstep::detail
