// Rounding counts up.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// `value + unit` must not wrap around.
[[nodiscard]] constexpr std::size_t divide_up(std::size_t value, std::size_t unit) noexcept {
  return (value + unit - 1) / unit;
}

[[nodiscard]] constexpr std::size_t round_up(std::size_t value, std::size_t unit) noexcept {
  return divide_up(value, unit) * unit;
}

}  // namespace lockstep::detail
