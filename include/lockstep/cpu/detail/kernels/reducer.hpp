// Choosing the kernel for an element type, an operation and this processor.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/element.hpp>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <lockstep/cpu/detail/kernels/bodies.hpp>
#include <lockstep/cpu/detail/kernels/fold.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <span>
#include <type_traits>

namespace lockstep::detail {

/// Which part of a reduction a kernel does. One that spans hosts has two, with *partial* results between them.
enum class ReduceStage : std::uint8_t { whole, to_partial, from_partial };

/// A kernel and the sizes of what it reads and writes.
struct KernelChoice {
  Kernel kernel = nullptr;
  std::size_t input_size = 0;
  std::size_t output_size = 0;
};

/// The kernels of one instruction set for one element type.
template <class Isa, Element T>
class KernelsOf {
 public:
  [[nodiscard]] static KernelChoice choose(Op op, ReduceStage stage) {
    if constexpr (FloatElement<T>) {
      using Partial = std::conditional_t<sizeof(T) == 2, float, T>;
      if (op == min) return floating<T, T, min>();
      if (op == max) return floating<T, T, max>();
      if (op == product) {
        return of_stage(stage, floating<T, T, product>(), floating<T, Partial, product>(),
                        floating<Partial, T, product>());
      }
      return of_stage(stage, floating<T, T, sum>(), floating<T, Partial, sum>(), floating<Partial, T, sum>());
    } else {
      if (op == min) return integer<T, min>();
      if (op == max) return integer<T, max>();
      if (op == sum) return integer<std::make_unsigned_t<T>, sum>();
      if (op == product) return integer<std::make_unsigned_t<T>, product>();
      return of_stage(stage, integer_mean<T, T>(), integer_mean<T, WideInteger<T>>(),
                      integer_mean<WideInteger<T>, T>());
    }
  }

 private:
  template <class In, class Out, Op Operation>
  static KernelChoice floating() {
    constexpr bool kHasPairs = std::is_same_v<In, bf16> && std::is_same_v<Out, bf16> && Isa::kBytes != 0;
    using Steps = std::conditional_t<kHasPairs, Bf16PairSteps<Isa, Operation>, FloatSteps<Isa, In, Out, Operation>>;
    using Loop = FoldLoop<Steps, Operation == sum && Isa::kBytes != 0>;
    return {&Isa::template run<Loop>, sizeof(In), sizeof(Out)};
  }

  template <class Stored, Op Operation>
  static KernelChoice integer() {
    return {&Isa::template run<FoldLoop<IntegerSteps<Isa, Stored, Operation>>>, sizeof(T), sizeof(T)};
  }

  template <class In, class Out>
  static KernelChoice integer_mean() {
    return {&Scalar::run<FoldLoop<IntegerMeanSteps<In, Out>>>, sizeof(In), sizeof(Out)};
  }

  static KernelChoice of_stage(ReduceStage stage, KernelChoice whole, KernelChoice to_partial,
                               KernelChoice from_partial) {
    if (stage == ReduceStage::whole) return whole;
    return stage == ReduceStage::to_partial ? to_partial : from_partial;
  }
};

/// The kernels for one element type: those for the bulk of a buffer, and those for what they leave at its end.
struct KernelSet {
  KernelChoice (*bulk)(Op, ReduceStage) = nullptr;
  KernelChoice (*remainder)(Op, ReduceStage) = nullptr;
};

template <class Isa, Element T>
inline constexpr KernelSet kKernels{&KernelsOf<Isa, T>::choose, &KernelsOf<Scalar, T>::choose};

/// The widest kernels that this processor runs. A template, so that a program compiles only the types it reduces.
template <Element T>
[[nodiscard]] const KernelSet& best_kernels() {
  static const KernelSet best = [] {
    KernelSet widest = kKernels<Scalar, T>;
    for_each_vector_set([&widest]<class Isa>(Isa) {
      if (Isa::supported()) widest = kKernels<Isa, T>;
    });
    return widest;
  }();
  return best;
}

/// One stage of one reduction, ready to run. The order of its inputs is the order of the sum; the bits of the result
/// depend on nothing else.
class Reducer {
 public:
  Reducer() = default;

  /// `replicas` counts the whole job, for a mean.
  Reducer(KernelSet set, ElementType type, Op op, ReduceStage stage, int replicas)
      : bulk_{set.bulk(op, stage)}, remainder_{set.remainder(op, stage).kernel} {
    if (op != mean) return;
    if (type == ElementType::bfloat16) {
      const auto halvings = static_cast<std::uint32_t>(std::bit_width(static_cast<std::uint32_t>(replicas - 1)));
      scaling_.headroom = std::bit_cast<float>((127U - halvings) << 23U);
    }
    if (stage != ReduceStage::to_partial) {
      scaling_.divisor = replicas * static_cast<double>(scaling_.headroom);
      scaling_.divides = true;
    }
  }

  /// Leaves the work to `combiner`, whose elements have these sizes.
  Reducer(Combiner& combiner, std::size_t input_size, std::size_t output_size)
      : bulk_{nullptr, input_size, output_size}, combiner_{&combiner} {}

  [[nodiscard]] std::size_t input_size() const noexcept { return bulk_.input_size; }
  [[nodiscard]] std::size_t output_size() const noexcept { return bulk_.output_size; }

  void operator()(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
                  std::size_t count) const {
    if (combiner_ != nullptr) return combiner_->combine(inputs, outputs, count);
    const StandardFloatMode mode;
    const Fold fold{.inputs = inputs, .outputs = outputs, .count = count, .scaling = scaling_};
    const std::size_t done = count < 4 ? 0 : bulk_.kernel(fold, 0);  // so few fill no wide register
    if (done < count) remainder_(fold, done);
  }

 private:
  KernelChoice bulk_;
  Kernel remainder_ = nullptr;
  Scaling scaling_;
  Combiner* combiner_ = nullptr;
};

}  // namespace lockstep::detail
