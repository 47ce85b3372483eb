// The arithmetic of a reduction, written once for single values and for vectors of them.
//
// These headers are compiled with the user's flags, -ffast-math among them. So whatever concerns NaN or the order of
// values works on the bits, and `Isa::pin` hides each intermediate result from the optimiser, which can then neither
// reorder the additions nor fuse them.
//
// Vectors are passed by reference only: by value, their calling convention would depend on the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <lockstep/core/element.hpp>
#include <type_traits>

namespace lockstep::detail {

/// `Count` values of `T` in one register; `T` itself for a count of one.
template <class T, std::size_t Count>
struct LanesOf {
  using type [[gnu::vector_size(sizeof(T) * Count)]] = T;
};
template <class T>
struct LanesOf<T, 1> {
  using type = T;
};
template <class T, std::size_t Count>
using Lanes = typename LanesOf<T, Count>::type;

template <class To, class From>
[[gnu::always_inline]] inline void copy_bits(To& to, const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  std::memcpy(&to, &from, sizeof to);
}

/// Sets the lanes of `target` where `left < right` to those of `chosen`. nvcc 12.1 refuses `?:` on vectors; g++ and
/// clang still make a blend of this.
template <class Words>
[[gnu::always_inline]] inline void where_less(const Words& left, const Words& right, Words& target,
                                              const Words& chosen) {
  if constexpr (std::is_arithmetic_v<Words>) {
    target = left < right ? chosen : target;
  } else {
    target ^= (target ^ chosen) & reinterpret_cast<Words>(left < right);
  }
}

/// Operations on `Count` floats or doubles at once.
template <class Isa, class T, std::size_t Count>
struct FloatLanes {
  using Values = Lanes<T, Count>;
  using Word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  using Words = Lanes<Word, Count>;

  static constexpr Word kMagnitude = std::numeric_limits<Word>::max();
  static constexpr Word kLowest = std::numeric_limits<Word>::min();
  static constexpr Word kInfinity = static_cast<Word>(sizeof(T) == 4 ? 0x7f80'0000 : 0x7ff0'0000'0000'0000);
  static constexpr Word kQuietNan = kInfinity | (kInfinity >> 1);

  /// `total = total op next`.
  template <Op Operation>
  [[gnu::always_inline]] static void combine(Values& total, const Values& next) {
    if constexpr (Operation == Op::sum) {
      total += next;
    } else if constexpr (Operation == Op::product) {
      total *= next;
    } else {
      Words left{};
      Words right{};
      ordered<Operation>(left, total);
      ordered<Operation>(right, next);
      if constexpr (Operation == Op::min) {
        where_less(right, left, left, right);
      } else {
        where_less(left, right, left, right);
      }
      flip_negatives(left);
      copy_bits(total, left);
    }
    Isa::pin(total);
  }

  /// Replaces every NaN by the same one. Which NaN an addition gives depends on the processor and the compiler.
  [[gnu::always_inline]] static void canonicalise(Values& values) {
    Words bits{};
    copy_bits(bits, values);
    replace_nans(bits, bits, kQuietNan);
    copy_bits(values, bits);
  }

 private:
  /// Maps a float's bits to an integer with the same order, and back.
  [[gnu::always_inline]] static void flip_negatives(Words& bits) {
    const Words zero{};
    const Words flipped = bits ^ kMagnitude;
    where_less(bits, zero, bits, flipped);
  }

  /// Sets the lanes of `target` in which `bits` are those of a NaN.
  [[gnu::always_inline]] static void replace_nans(const Words& bits, Words& target, Word replacement) {
    const Words infinity = Words{} + kInfinity;
    const Words magnitude = bits & kMagnitude;
    const Words replacements = Words{} + replacement;
    where_less(infinity, magnitude, target, replacements);
  }

  /// Integers in the order of `values`, with NaN at the end that `Operation` picks.
  template <Op Operation>
  [[gnu::always_inline]] static void ordered(Words& keys, const Values& values) {
    copy_bits(keys, values);
    const Words bits = keys;
    flip_negatives(keys);
    replace_nans(bits, keys, Operation == Op::min ? kLowest : kMagnitude);
  }
};

/// `total = total op next` for integers, or vectors of them. Sums and products must be of unsigned types, which wrap.
template <Op Operation, class Values>
[[gnu::always_inline]] inline void combine_integers(Values& total, const Values& next) {
  if constexpr (Operation == Op::sum) {
    total = static_cast<Values>(total + next);
  } else if constexpr (Operation == Op::product) {
    total = static_cast<Values>(total * next);
  } else if constexpr (Operation == Op::min) {
    where_less(next, total, total, next);
  } else {
    where_less(total, next, total, next);
  }
}

}  // namespace lockstep::detail
