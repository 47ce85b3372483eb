// Telling infinities and NaNs, whatever the trainer's compiler flags are.
#pragma once

#include <bit>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// By its bits, and by way of memory, since under -ffast-math a compiler knows that every number is finite.
[[nodiscard]] inline std::uint64_t magnitude_bits(double value) noexcept {
  const volatile auto bits = std::bit_cast<std::uint64_t>(value);
  return bits & 0x7fff'ffff'ffff'ffffU;
}

inline constexpr std::uint64_t kInfinityBits = 0x7ff0'0000'0000'0000U;
inline constexpr std::uint64_t kNanBits = 0x7ff8'0000'0000'0000U;

[[nodiscard]] inline double from_bits(std::uint64_t bits) noexcept {
  const volatile std::uint64_t hidden = bits;
  return std::bit_cast<double>(+hidden);
}

[[nodiscard]] inline bool is_finite(double value) noexcept { return magnitude_bits(value) < kInfinityBits; }
[[nodiscard]] inline bool is_nan(double value) noexcept { return magnitude_bits(value) > kInfinityBits; }

}  // namespace lockstep::detail
