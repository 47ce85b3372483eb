// A few neighbouring elements in registers, moved 16 bytes at a time, and the conversions between float types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <type_traits>

namespace lockstep::detail {

template <class To, class From>
__device__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// `Lanes` elements: one, or a whole number of 16-byte words. Tensors are often parts of a larger buffer, so each
/// access looks at its own alignment.
template <class T, unsigned Lanes>
struct Vector {
  static constexpr unsigned kWords = sizeof(T) * Lanes / kVectorBytes;

  T at[Lanes];

  template <class Thread>
  __device__ static Vector load(Thread thread, const T* from) {
    if constexpr (kWords > 0) {
      if (is_aligned(from)) {
        Words words;
        for (unsigned word = 0; word < kWords; ++word) {
          words.at[word] = thread.load(reinterpret_cast<const uint4*>(from) + word);
        }
        return bits_as<Vector>(words);
      }
    }
    Vector vector;
    for (unsigned lane = 0; lane < Lanes; ++lane) vector.at[lane] = thread.load(from + lane);
    return vector;
  }

  template <class Thread>
  __device__ void store(Thread thread, T* to) const {
    if constexpr (kWords > 0) {
      if (is_aligned(to)) {
        const auto words = bits_as<Words>(*this);
        for (unsigned word = 0; word < kWords; ++word)
          thread.store(reinterpret_cast<uint4*>(to) + word, words.at[word]);
        return;
      }
    }
    for (unsigned lane = 0; lane < Lanes; ++lane) thread.store(to + lane, at[lane]);
  }

 private:
  struct Words {
    uint4 at[kWords > 0 ? kWords : 1];
  };

  __device__ static bool is_aligned(const T* address) {
    return reinterpret_cast<std::uintptr_t>(address) % kVectorBytes == 0;
  }
};

/// The type that arithmetic on the float type `T` is done in.
template <class T>
using Arithmetic = std::conditional_t<std::is_same_v<T, double>, double, float>;

// By function and not by cast, since PyTorch's builds switch the casts of the 16-bit types off.
__device__ inline float widened(__half value) { return __half2float(value); }
__device__ inline float widened(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ inline float widened(float value) { return value; }
__device__ inline double widened(double value) { return value; }

template <class T>
__device__ T narrowed(Arithmetic<T> value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return value;
  }
}

/// Looks at a float or double by its bits, which no fast-math flag changes.
template <class F>
struct FloatBits {
  using Bits = std::conditional_t<sizeof(F) == sizeof(std::int32_t), std::int32_t, std::int64_t>;
  static constexpr Bits kMagnitude = static_cast<Bits>(~std::make_unsigned_t<Bits>{0} >> 1U);
  static constexpr Bits kInfinity = static_cast<Bits>(sizeof(F) == sizeof(float) ? 0x7f80'0000 : 0x7ff0'0000'0000'0000);

  __device__ static bool is_finite(F value) { return (bits_as<Bits>(value) & kMagnitude) < kInfinity; }
  __device__ static bool is_nan(F value) { return (bits_as<Bits>(value) & kMagnitude) > kInfinity; }
  __device__ static F quiet_nan() { return bits_as<F>(kInfinity | (kInfinity >> 1U)); }

  /// An integer that is ordered as the value is, with -0 below +0.
  __device__ static Bits order(F value) {
    const auto bits = bits_as<Bits>(value);
    return bits < 0 ? bits ^ kMagnitude : bits;
  }
};

/// This thread's number in the grid, and how many there are.
template <class Thread>
__device__ std::size_t place_in_grid(Thread thread) {
  return (std::size_t{thread.block()} * thread.block_size()) + thread.index();
}

template <class Thread>
__device__ std::size_t grid_size(Thread thread) {
  return std::size_t{thread.blocks()} * thread.block_size();
}

/// Calls `visit(tensor, first, count)` for each tile of `batch` that is this block's.
template <class Thread, class Visit>
__device__ void for_each_tile(Thread thread, const TensorBatch& batch, const Visit& visit) {
  for (std::size_t tile = thread.block(); tile < batch.tiles; tile += thread.blocks()) {
    unsigned low = 0;
    for (unsigned high = batch.tensor_count; high - low > 1;) {
      const unsigned middle = (low + high) / 2;
      (batch.tensors[middle].first_tile <= tile ? low : high) = middle;
    }
    const TensorBatch::Tensor& tensor = batch.tensors[low];
    const std::size_t first = (tile - tensor.first_tile) * TensorBatch::kTile;
    const std::size_t left = tensor.count - first;
    visit(tensor, first, static_cast<unsigned>(left < TensorBatch::kTile ? left : TensorBatch::kTile));
  }
}

}  // namespace lockstep::detail
