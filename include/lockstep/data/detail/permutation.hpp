// A shuffled order that is computed, not stored. docs/dev/formats.md fixes it: a change would reorder users' runs.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <optional>
#include <span>

namespace lockstep::detail {

/// Output number `n`, from 0, of the SplitMix64 generator that starts at `state`.
[[nodiscard]] constexpr std::uint64_t split_mix(std::uint64_t state, std::uint64_t n) noexcept {
  std::uint64_t bits = state + ((n + 1) * 0x9e3779b97f4a7c15U);
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

/// A pseudo-random permutation of 0 to `size` - 1: a Feistel network on the next power of two, applied again until
/// the result is in range.
class Permutation {
 public:
  constexpr Permutation(std::uint64_t size, std::uint64_t seed, std::uint64_t epoch) noexcept
      : size_{size}, key_{split_mix(split_mix(seed, 0), epoch)} {
    const unsigned bits = 64U - static_cast<unsigned>(std::countl_zero(std::max(size, kMinDomain) - 1));
    low_bits_ = bits / 2;
    low_mask_ = (std::uint64_t{1} << low_bits_) - 1;
    high_mask_ = (std::uint64_t{1} << (bits - low_bits_)) - 1;
  }

  /// The element at `position`, which must be less than the size.
  [[nodiscard]] constexpr std::uint64_t operator[](std::uint64_t position) const noexcept {
    std::uint64_t value = scramble(position);
    while (value >= size_) value = scramble(value);  // ends, since the cycle leads back to `position`
    return value;
  }

 private:
  static constexpr std::uint64_t kMinDomain = 256;  // narrower halves would make some orders visibly likelier
  static constexpr std::uint64_t kRounds = 8;

  [[nodiscard]] constexpr std::uint64_t scramble(std::uint64_t value) const noexcept {
    std::uint64_t high = value >> low_bits_;
    std::uint64_t low = value & low_mask_;
    for (std::uint64_t round = 0; round < kRounds; round += 2) {
      // Addition, because with the usual exclusive or the network makes only even permutations.
      high = (high + split_mix(key_, (low * kRounds) + round)) & high_mask_;
      low = (low + split_mix(key_, (high * kRounds) + round + 1)) & low_mask_;
    }
    return (high << low_bits_) | low;
  }

  std::uint64_t size_;
  std::uint64_t key_;
  unsigned low_bits_ = 0;
  std::uint64_t low_mask_ = 0;
  std::uint64_t high_mask_ = 0;
};

/// Fills `indices` with the examples from position `first` on in an epoch's order, which only a seed shuffles.
inline void fill_indices(std::span<std::size_t> indices, std::size_t first, std::size_t size,
                         std::optional<std::uint64_t> seed, std::uint64_t epoch) noexcept {
  const Permutation order{size, seed.value_or(0), epoch};
  for (std::size_t position = first; std::size_t& index : indices) {
    index = seed ? order[position] : position;
    ++position;
  }
}

}  // namespace lockstep::detail
