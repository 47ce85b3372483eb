// The kernel that reduces N buffers in a fixed order, with the arithmetic that the CPU uses.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/kernels/vector.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <type_traits>

namespace lockstep::detail {

/// How one element of a float type is read into a total, combined and written.
template <class T, Op Operation>
struct GpuSteps {
  using Total = Arithmetic<T>;
  using Bits = FloatBits<Total>;
  static constexpr bool kNeedsHeadroom = std::is_same_v<T, __nv_bfloat16> && Operation == Op::mean;

  __device__ static Total read(T value, const Reduction& work) {
    if constexpr (kNeedsHeadroom) return widened(value) * work.headroom;
    return widened(value);
  }

  __device__ static Total combine(Total total, Total next) {
    if constexpr (Operation == Op::min || Operation == Op::max) {
      const bool beats = (Bits::order(next) < Bits::order(total)) == (Operation == Op::min);
      return Bits::is_nan(next) || (beats && !Bits::is_nan(total)) ? next : total;
    } else {
      return Operation == Op::product ? total * next : total + next;
    }
  }

  __device__ static T write(Total total, const Reduction& work) {
    if constexpr (Operation == Op::mean) {
      total /= static_cast<Total>(work.input_count) * static_cast<Total>(kNeedsHeadroom ? work.headroom : 1);
    }
    return narrowed<T>(Bits::is_nan(total) ? Bits::quiet_nan() : total);
  }
};

/// Sums and products wrap around, so they are unsigned. A mean is exact, so it is wide.
template <std::integral T, Op Operation>
struct GpuSteps<T, Operation> {
  __extension__ using Widest = __int128;
  using Wide =
      std::conditional_t<sizeof(T) == 1, std::int32_t, std::conditional_t<sizeof(T) == 4, std::int64_t, Widest>>;
  using Wrapping = std::conditional_t<sizeof(T) == sizeof(std::uint64_t), std::uint64_t, std::uint32_t>;
  using Total = std::conditional_t<Operation == Op::mean, Wide,
                                   std::conditional_t<Operation == Op::sum || Operation == Op::product, Wrapping, T>>;

  __device__ static Total read(T value, const Reduction& /*work*/) {
    return static_cast<Total>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
  }

  __device__ static Total combine(Total total, Total next) {
    if constexpr (Operation == Op::min || Operation == Op::max) {
      return (next < total) == (Operation == Op::min) ? next : total;
    } else {
      return Operation == Op::product ? total * next : total + next;
    }
  }

  __device__ static T write(Total total, const Reduction& work) {
    if constexpr (Operation == Op::mean) total /= static_cast<Total>(work.input_count);
    return static_cast<T>(total);
  }
};

template <class T>
struct ReduceKernel {
  static constexpr unsigned kLanes = kVectorBytes / sizeof(T);

  Reduction work;

  template <class Thread>
  __device__ void operator()(Thread thread) const {
    switch (work.op) {
      case Op::sum:
        return reduce_all<Op::sum>(thread);
      case Op::mean:
        return reduce_all<Op::mean>(thread);
      case Op::product:
        return reduce_all<Op::product>(thread);
      case Op::min:
        return reduce_all<Op::min>(thread);
      case Op::max:
        return reduce_all<Op::max>(thread);
    }
  }

 private:
  template <Op Operation, class Thread>
  __device__ void reduce_all(Thread thread) const {
    const std::size_t whole = work.count - (work.count % kLanes);
    for (std::size_t at = place_in_grid(thread) * kLanes; at < whole; at += grid_size(thread) * kLanes) {
      reduce<Operation, kLanes>(thread, at);
    }
    if (const std::size_t at = whole + place_in_grid(thread); at < work.count) reduce<Operation, 1>(thread, at);
  }

  [[nodiscard]] __device__ const T* input(unsigned index) const {
    if (work.stride == 0) return static_cast<const T*>(work.inputs[index]);
    return reinterpret_cast<const T*>(static_cast<const char*>(work.inputs[0]) + (index * work.stride));
  }

  /// Reads all inputs of these elements before it writes any.
  template <Op Operation, unsigned Lanes, class Thread>
  __device__ void reduce(Thread thread, std::size_t at) const {
    using Steps = GpuSteps<T, Operation>;
    auto values = Vector<T, Lanes>::load(thread, input(0) + at);
    if (work.input_count > 1) {
      typename Steps::Total totals[Lanes];
      for (unsigned lane = 0; lane < Lanes; ++lane) totals[lane] = Steps::read(values.at[lane], work);
      for (unsigned index = 1; index < work.input_count; ++index) {
        values = Vector<T, Lanes>::load(thread, input(index) + at);
        for (unsigned lane = 0; lane < Lanes; ++lane) {
          totals[lane] = Steps::combine(totals[lane], Steps::read(values.at[lane], work));
        }
      }
      for (unsigned lane = 0; lane < Lanes; ++lane) values.at[lane] = Steps::write(totals[lane], work);
    }
    for (unsigned index = 0; index < work.output_count; ++index) {
      values.store(thread, static_cast<T*>(work.outputs[index]) + at);
    }
  }
};

}  // namespace lockstep::detail
