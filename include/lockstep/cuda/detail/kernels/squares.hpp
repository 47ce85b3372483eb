// The kernels that check that tensors are finite and sum their squares, in one pass over them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cuda/detail/kernels/vector.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>

namespace lockstep::detail {

template <class T>
struct SquaresKernel {
  static constexpr unsigned kLanes = kVectorBytes / sizeof(T);
  /// A thread has this many loads under way, since the grid is too small to fill the memory bus with one each.
  static constexpr unsigned kDepth = 4;

  Summation work;

  template <class Thread>
  __device__ void operator()(Thread thread) const {
    Squares squares{};
    if (work.adds_to_parts) squares = Vector<Squares, 1>::load(thread, work.parts + place_in_grid(thread)).at[0];
    for_each_tile(thread, work.batch, [&](const TensorBatch::Tensor& tensor, std::size_t first, unsigned count) {
      add_tile(thread, squares, static_cast<const T*>(tensor.from) + first, count);
    });
    if (work.fault == nullptr) {
      Vector<Squares, 1>{{squares}}.store(thread, work.parts + place_in_grid(thread));
    } else if (squares.not_finite != 0) {
      thread.store(work.fault, std::uint32_t{1});
    }
  }

 private:
  template <class Thread>
  __device__ static void add_tile(Thread thread, Squares& squares, const T* values, unsigned count) {
    const unsigned whole = count - (count % kLanes);
    const unsigned step = thread.block_size() * kLanes;
    unsigned at = thread.index() * kLanes;
    for (; at + ((kDepth - 1) * step) < whole; at += kDepth * step) {
      Vector<T, kLanes> vectors[kDepth];
      for (unsigned turn = 0; turn < kDepth; ++turn) {
        vectors[turn] = Vector<T, kLanes>::load(thread, values + at + (turn * step));
      }
      for (const auto& vector : vectors) add(squares, vector);
    }
    for (; at < whole; at += step) add(squares, Vector<T, kLanes>::load(thread, values + at));
    at = whole + thread.index();
    if (at < count) add(squares, Vector<T, 1>::load(thread, values + at));
  }

  /// A vector is summed in fp32, because most GPUs are slow at doubles. A finite sum shows that all its values are
  /// finite; any other has overflowed or met a bad value, and is done again with care.
  template <unsigned Lanes>
  __device__ static void add(Squares& squares, const Vector<T, Lanes>& vector) {
    using Bits = FloatBits<Arithmetic<T>>;
    Arithmetic<T> quick = 0;
    for (const T value : vector.at) quick += widened(value) * widened(value);
    if (Bits::is_finite(quick)) {
      squares.sum += static_cast<double>(quick);
      return;
    }
    for (const T value : vector.at) {
      const auto wide = static_cast<double>(widened(value));
      squares.sum += wide * wide;
      if (!Bits::is_finite(widened(value))) squares.not_finite += 1;
    }
  }
};

/// Makes fewer parts of many.
struct PartsKernel {
  PartsSummation work;

  template <class Thread>
  __device__ void operator()(Thread thread) const {
    const std::size_t place = place_in_grid(thread);
    if (place >= work.outputs) return;
    Squares squares{};
    if (work.fault != nullptr) squares.not_finite = thread.load(work.fault);
    for (std::size_t at = place; at < work.count; at += work.outputs) {
      const Squares part = Vector<Squares, 1>::load(thread, work.parts + at).at[0];
      squares.sum += part.sum;
      squares.not_finite += part.not_finite;
    }
    Vector<Squares, 1>{{squares}}.store(thread, work.sums + place);
  }
};

}  // namespace lockstep::detail
