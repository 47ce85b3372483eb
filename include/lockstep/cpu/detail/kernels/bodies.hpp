// The loops of the reduction kernels, for any instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/element.hpp>
#include <lockstep/core/float16.hpp>
#include <lockstep/cpu/detail/kernels/fold.hpp>
#include <lockstep/cpu/detail/kernels/lanes.hpp>
#include <span>
#include <type_traits>

namespace lockstep::detail {

/// How a kernel reads, combines and writes one register of floating elements. `In` and `Out` are storage types.
template <class Isa, class In, class Out, Op Operation>
class FloatSteps {
  using T = std::conditional_t<std::is_same_v<In, double>, double, float>;

 public:
  static constexpr std::size_t kLanes = std::max<std::size_t>(Isa::kBytes / sizeof(T), 1);
  using Values = Lanes<T, kLanes>;

  [[gnu::always_inline]] explicit FloatSteps(const Scaling& scaling)
      : divisors_{Values{} + static_cast<T>(scaling.divisor)}, headroom_{scaling.headroom}, divides_{scaling.divides} {}

  [[gnu::always_inline]] void load(Values& values, const std::byte* input, std::size_t index) const {
    if constexpr (std::is_same_v<In, T>) {
      std::memcpy(&values, input + (index * sizeof(In)), sizeof values);
    } else {
      Halves halves{};
      std::memcpy(&halves, input + (index * sizeof(In)), sizeof halves);
      widen(values, halves);
      if constexpr (std::is_same_v<In, bf16> && Operation == Op::sum) {
        values *= headroom_;
        Isa::pin(values);
      }
    }
  }

  [[gnu::always_inline]] static void combine(Values& total, const Values& next) {
    Arithmetic::template combine<Operation>(total, next);
  }

  [[gnu::always_inline]] void store(Values& total, std::span<std::byte* const> outputs, std::size_t index) const {
    if (Operation == Op::sum && divides_) Isa::divide(total, divisors_);
    Arithmetic::canonicalise(total);
    if constexpr (std::is_same_v<Out, T>) {
      for (std::byte* const output : outputs) std::memcpy(output + (index * sizeof(Out)), &total, sizeof total);
    } else {
      Halves halves{};
      narrow(halves, total);
      for (std::byte* const output : outputs) std::memcpy(output + (index * sizeof(Out)), &halves, sizeof halves);
    }
  }

 private:
  using Arithmetic = FloatLanes<Isa, T, kLanes>;
  using Halves = Lanes<std::uint16_t, kLanes>;
  using Words = Lanes<std::uint32_t, kLanes>;

  [[gnu::always_inline]] static void widen(Values& values, const Halves& halves) {
    if constexpr (kLanes == 1) {
      values = static_cast<float>(std::bit_cast<In>(halves));
    } else if constexpr (std::is_same_v<In, fp16>) {
      Isa::widen(values, halves);
    } else {
      copy_bits(values, __builtin_convertvector(halves, Words) << 16U);
    }
  }

  [[gnu::always_inline]] static void narrow(Halves& halves, const Values& values) {
    if constexpr (kLanes == 1) {
      copy_bits(halves, Out{values});
    } else if constexpr (std::is_same_v<Out, fp16>) {
      Isa::narrow(halves, values);
    } else {
      Words bits{};  // to nearest, ties to even; the canonical NaN comes through whole
      copy_bits(bits, values);
      halves = __builtin_convertvector((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U, Halves);
    }
  }

  Values divisors_;
  float headroom_;
  bool divides_;
};

/// The same from bf16 to bf16. A word's two elements become floats by a shift and a mask, so no lane has to move.
template <class Isa, Op Operation>
class Bf16PairSteps {
  static constexpr std::size_t kWords = Isa::kBytes / sizeof(float);
  using Floats = Lanes<float, kWords>;
  using Words = Lanes<std::uint32_t, kWords>;
  using Arithmetic = FloatLanes<Isa, float, kWords>;

 public:
  static constexpr std::size_t kLanes = 2 * kWords;

  struct Values {
    Floats low;
    Floats high;
  };

  [[gnu::always_inline]] explicit Bf16PairSteps(const Scaling& scaling)
      : divisors_{Floats{} + static_cast<float>(scaling.divisor)},
        headroom_{scaling.headroom},
        divides_{scaling.divides} {}

  [[gnu::always_inline]] void load(Values& values, const std::byte* input, std::size_t index) const {
    Words pairs{};
    std::memcpy(&pairs, input + (index * sizeof(bf16)), sizeof pairs);
    widen(values.low, pairs << 16U);
    widen(values.high, pairs & kHighHalf);
  }

  [[gnu::always_inline]] static void combine(Values& total, const Values& next) {
    Arithmetic::template combine<Operation>(total.low, next.low);
    Arithmetic::template combine<Operation>(total.high, next.high);
  }

  [[gnu::always_inline]] void store(Values& total, std::span<std::byte* const> outputs, std::size_t index) const {
    Words low{};
    Words high{};
    round(low, total.low);
    round(high, total.high);
    const Words pairs = (low >> 16U) | (high & kHighHalf);
    for (std::byte* const output : outputs) std::memcpy(output + (index * sizeof(bf16)), &pairs, sizeof pairs);
  }

 private:
  static constexpr std::uint32_t kHighHalf = 0xffff'0000U;

  [[gnu::always_inline]] void widen(Floats& values, const Words& bits) const {
    copy_bits(values, bits);
    if constexpr (Operation == Op::sum) {
      values *= headroom_;
      Isa::pin(values);
    }
  }

  /// Into the high halves, to nearest with ties to even.
  [[gnu::always_inline]] void round(Words& bits, Floats& total) const {
    if (Operation == Op::sum && divides_) Isa::divide(total, divisors_);
    Arithmetic::canonicalise(total);
    copy_bits(bits, total);
    bits += 0x7fffU + ((bits >> 16U) & 1U);
  }

  Floats divisors_;
  float headroom_;
  bool divides_;
};

/// The same for integers, for all operations but the mean.
template <class Isa, class T, Op Operation>
struct IntegerSteps {
  static constexpr std::size_t kLanes = std::max<std::size_t>(Isa::kBytes / sizeof(T), 1);
  using Values = Lanes<T, kLanes>;

  explicit IntegerSteps(const Scaling& /*scaling*/) {}

  [[gnu::always_inline]] static void load(Values& values, const std::byte* input, std::size_t index) {
    std::memcpy(&values, input + (index * sizeof(T)), sizeof values);
  }

  [[gnu::always_inline]] static void combine(Values& total, const Values& next) {
    combine_integers<Operation>(total, next);
  }

  [[gnu::always_inline]] static void store(Values& total, std::span<std::byte* const> outputs, std::size_t index) {
    for (std::byte* const output : outputs) std::memcpy(output + (index * sizeof(T)), &total, sizeof total);
  }
};

__extension__ using Int128 = __int128;

/// A type in which the sum of any number of replicas' `T` fits.
template <class T>
using WideInteger = std::conditional_t<sizeof(T) < sizeof(std::int64_t), std::int64_t, Int128>;

/// The same for the exact mean of integers, one at a time.
template <class In, class Out>
class IntegerMeanSteps {
 public:
  static constexpr std::size_t kLanes = 1;
  using Values = std::conditional_t<(sizeof(In) > sizeof(Out)), In, WideInteger<In>>;

  explicit IntegerMeanSteps(const Scaling& scaling) : divisor_{static_cast<std::int64_t>(scaling.divisor)} {}

  static void load(Values& value, const std::byte* input, std::size_t index) {
    In stored{};
    std::memcpy(&stored, input + (index * sizeof(In)), sizeof stored);
    value = stored;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
  }

  static void combine(Values& total, const Values& next) { total += next; }

  void store(Values& total, std::span<std::byte* const> outputs, std::size_t index) const {
    const auto result = static_cast<Out>(total / divisor_);
    for (std::byte* const output : outputs) std::memcpy(output + (index * sizeof(Out)), &result, sizeof result);
  }

 private:
  std::int64_t divisor_;
};

/// The loop over elements and inputs. It reads all inputs of an element before it writes that element.
template <class Steps, bool UnrollsPairs = false>
struct FoldLoop {
  [[gnu::always_inline]] static std::size_t run(const Fold& fold, std::size_t first) {
    // With its pointers in locals, a pair needs no inner loops, and the stores cannot force them to be reloaded.
    if constexpr (UnrollsPairs) {
      if (fold.inputs.size() == 2 && fold.outputs.size() <= 2 && !fold.outputs.empty()) {
        const std::array inputs{fold.inputs[0], fold.inputs[1]};
        const std::array outputs{fold.outputs.front(), fold.outputs.back()};
        return over(inputs, outputs, fold, first);
      }
    }
    return over(fold.inputs, fold.outputs, fold, first);
  }

 private:
  [[gnu::always_inline]] static std::size_t over(std::span<const std::byte* const> inputs,
                                                 std::span<std::byte* const> outputs, const Fold& fold,
                                                 std::size_t first) {
    const Steps steps{fold.scaling};
    const std::size_t count = fold.count;
    std::size_t index = first;
    for (; index + Steps::kLanes <= count; index += Steps::kLanes) {
      typename Steps::Values total{};
      steps.load(total, inputs[0], index);
      for (std::size_t input = 1; input < inputs.size(); ++input) {
        typename Steps::Values next{};
        steps.load(next, inputs[input], index);
        Steps::combine(total, next);
      }
      steps.store(total, outputs, index);
    }
    return index;
  }
};

}  // namespace lockstep::detail
