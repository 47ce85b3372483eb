// How floats cross the network.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <string_view>

namespace lockstep {

/// What gradients are sent as between hosts. The short forms lose precision, and pay only on slow links.
enum class Wire : std::uint8_t {
  exact,  ///< As they are.
  bf16,   ///< Rounded to 8 significant bits: half the bytes.
  int8,   ///< 8-bit integers with a power of two for every 64: a quarter. What that loses is added to the next step.
  int4    ///< The same with 4 bits: an eighth.
};

namespace detail {

[[nodiscard]] constexpr std::string_view name_of(Wire wire) {
  return name_among<Wire, 4>(wire, {"exact", "bf16", "int8", "int4"});
}

/// Whether what it loses is kept in residuals.
[[nodiscard]] constexpr bool feeds_back(Wire wire) noexcept { return wire == Wire::int8 || wire == Wire::int4; }

/// What 64 floats take.
[[nodiscard]] constexpr std::size_t block_bytes_of(Wire wire) noexcept {
  if (feeds_back(wire)) return wire == Wire::int8 ? 65 : 33;
  return wire == Wire::bf16 ? 128 : 256;
}

inline void require_known(Wire wire) {
  if (wire > Wire::int4) throw ConfigError{"the option wire must be exact, bf16, int8 or int4"};
}

/// A lossy form for blocks of floats. Encoding what was decoded gives the same values again.
struct WireFormat {
  static constexpr std::size_t kBlock = 64;

  std::size_t block_bytes = 0;
  /// With `residuals`, it encodes `values + residuals`, and leaves in them what was lost. A block of zeroes leaves its
  /// residuals as they are, and one that they would swamp ignores them.
  void (*encode)(const float* values, float* residuals, std::byte* wire, std::size_t count) = nullptr;
  void (*decode)(const std::byte* wire, float* values, std::size_t count) = nullptr;

  [[nodiscard]] constexpr std::size_t bytes_for(std::size_t count) const noexcept {
    return divide_up(count, kBlock) * block_bytes;
  }
};

/// How one `all_reduce` or `reduce_scatter` of floats is compressed.
struct Coding {
  const WireFormat* format = nullptr;  ///< Null for not at all.
  float* residuals = nullptr;          ///< One for each element, kept from step to step; or null.
};

}  // namespace detail
}  // namespace lockstep
