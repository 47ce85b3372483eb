// The 16-bit floating-point storage types. Conversions use integer arithmetic only, so no compiler flag or
// floating-point mode changes them.
#pragma once

#include <bit>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep {
namespace detail {

/// `value / 2^shift`, rounded to nearest, ties to even.
constexpr std::uint32_t shift_right_rounded(std::uint32_t value, std::uint32_t shift) noexcept {
  return (value + ((1U << (shift - 1U)) - 1U) + ((value >> shift) & 1U)) >> shift;
}

}  // namespace detail

/// An IEEE 754 binary16 value: 5 exponent bits, 10 fraction bits. For storage; compute in `float`.
class fp16 {
 public:
  /// Like `float`: `fp16{}` is zero, and `fp16 x;` is not initialised.
  fp16() = default;

  /// Rounds to nearest, ties to even. From 65520 up the result is infinite; NaN stays NaN.
  constexpr explicit fp16(float value) noexcept : bits_{narrow(std::bit_cast<std::uint32_t>(value))} {}

  /// Exact.
  constexpr explicit operator float() const noexcept { return std::bit_cast<float>(widen(bits_)); }

 private:
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23U;

  static constexpr std::uint16_t narrow(std::uint32_t bits) noexcept {
    const std::uint32_t magnitude = bits & 0x7fff'ffffU;
    std::uint32_t half = 0;
    if (magnitude > 0x7f80'0000U) {
      half = 0x7e00U | ((magnitude >> 13U) & 0x3ffU);
    } else if (magnitude >= 0x4780'0000U) {  // 2^16
      half = 0x7c00U;
    } else if (magnitude >= 0x3880'0000U) {  // 2^-14, the smallest normal
      half = detail::shift_right_rounded(magnitude - kRebias, 13U);
    } else if (magnitude >= 0x3300'0000U) {  // 2^-25, half the smallest subnormal
      half = detail::shift_right_rounded((magnitude & 0x7f'ffffU) | 0x80'0000U, 126U - (magnitude >> 23U));
    }
    return static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | half);
  }

  static constexpr std::uint32_t widen(std::uint32_t half) noexcept {
    const std::uint32_t sign = (half & 0x8000U) << 16U;
    const std::uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00U) return sign | 0x7f80'0000U | (magnitude << 13U);
    if (magnitude >= 0x0400U) return sign | ((magnitude << 13U) + kRebias);
    if (magnitude == 0) return sign;
    const auto shift = static_cast<std::uint32_t>(std::countl_zero(magnitude) - 21);
    return sign | ((magnitude << (shift + 13U)) + kRebias - (shift << 23U));
  }

  std::uint16_t bits_;
};

/// A bfloat16 value: the range of `float` with 7 fraction bits. For storage; compute in `float`.
class bf16 {
 public:
  /// Like `float`: `bf16{}` is zero, and `bf16 x;` is not initialised.
  bf16() = default;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  constexpr explicit bf16(float value) noexcept : bits_{narrow(std::bit_cast<std::uint32_t>(value))} {}

  /// Exact.
  constexpr explicit operator float() const noexcept { return std::bit_cast<float>(std::uint32_t{bits_} << 16U); }

 private:
  static constexpr std::uint16_t narrow(std::uint32_t bits) noexcept {
    const bool is_nan = (bits & 0x7fff'ffffU) > 0x7f80'0000U;
    return static_cast<std::uint16_t>(is_nan ? (bits >> 16U) | 0x40U : detail::shift_right_rounded(bits, 16U));
  }

  std::uint16_t bits_;
};

}  // namespace lockstep
