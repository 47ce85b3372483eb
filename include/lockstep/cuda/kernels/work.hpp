// What each kernel is given, and the table through which it is launched. Any compiler can read this.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/core/element.hpp>

namespace lockstep::detail {

// These travel as kernel arguments, which hold 4 KiB. Device code cannot call std::array's members.

inline constexpr unsigned kBlockSize = 256;
inline constexpr std::size_t kVectorBytes = 16;

/// Scales and casts several tensors in one launch: packing if their targets adjoin, unpacking if their sources do.
struct Conversion {
  static constexpr unsigned kMostTensors = 96;
  /// A block converts this many elements at a time.
  static constexpr std::size_t kTile = 8192;

  struct Tensor {
    const void* from = nullptr;
    void* to = nullptr;  ///< May be `from` itself if the types are the same.
    std::size_t count = 0;
    std::size_t first_tile = 0;
  };

  Tensor tensors[kMostTensors];
  unsigned tensor_count = 0;
  std::size_t tiles = 0;
  double factor = 1;
};

/// Combines inputs from first to last, element by element, and writes the result to each output. An output may be the
/// very same memory as an input. With one input it copies the bits.
struct Reduction {
  static constexpr unsigned kMostBuffers = 16;

  const void* inputs[kMostBuffers]{};
  void* outputs[kMostBuffers]{};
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
  std::uint64_t not_finite;  ///< How many of the values were infinite or NaN.
};

/// Gives each thread of `blocks` blocks a fixed share of `values`, and writes one `Squares` for each thread. No thread
/// waits for another, and the order of the sum is the same on every GPU.
struct Summation {
  const void* values = nullptr;
  std::size_t count = 0;
  Squares* parts = nullptr;
  unsigned blocks = 0;
};

/// Launches on the current GPU; work with no elements is not allowed. Only the file that makes a strategy fills this
/// in, so only that file compiles the kernels.
struct KernelTable {
  void (*convert)(ElementType from, ElementType to, const Conversion&, cudaStream_t);
  void (*reduce)(ElementType type, const Reduction&, cudaStream_t);
  void (*sum_squares)(ElementType type, const Summation&, cudaStream_t);
  /// The same, where the values are `Squares`.
  void (*sum_parts)(const Summation&, cudaStream_t);
  /// A kernel's first launch may wait for the whole GPU, and so for a collective that waits for this thread.
  void (*preload)();
};

/// The greatest power of two that is at most 1 / `replicas`. Scaling 16-bit floats by it is exact in fp32.
[[nodiscard]] constexpr float headroom_for(int replicas) noexcept {
  float headroom = 1;
  for (int room = 1; room < replicas; room *= 2) headroom /= 2;
  return headroom;
}

}  // namespace lockstep::detail
