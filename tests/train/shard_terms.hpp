// Terms whose sum shows the order that it was taken in, and that sum by its definition.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep::test {

/// Made of bits, which -Ofast leaves alone. The first elements are negative zeroes, subnormals and, in one shard, a NaN
/// with a payload. The others have either sign and sixteen magnitudes.
template <class T>
[[nodiscard]] std::vector<T> term_of(std::size_t step, std::size_t shard, std::size_t count) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr unsigned kFraction = sizeof(T) == 4 ? 23 : 52;
  constexpr Bits kSign = Bits{1} << ((8 * sizeof(T)) - 1);
  std::vector<T> term(count);
  T* const values = term.data();
  for (std::size_t index = 0; index < count; ++index) {
    const auto random = static_cast<Bits>(detail::split_mix((step << 32U) + shard, index));
    Bits bits = (random & (kSign | ((Bits{16} << kFraction) - 1))) | (kSign >> 1U);
    if (index == 1) bits = kSign;
    if (index == 2) bits = random % 1000;
    if (index == 3 && shard == 1) bits = ~Bits{2};
    std::memcpy(values + index, &bits, sizeof bits);
  }
  return term;
}

/// Of the shards from `first` to before `end`.
template <class T>
[[nodiscard]] std::vector<T> tree_sum(std::size_t step, std::size_t first, std::size_t end, std::size_t count) {
  if (end - first == 1) return term_of<T>(step, first, count);
  const std::size_t middle = (first + end + 1) / 2;
  std::vector<T> total = tree_sum<T>(step, first, middle, count);
  const std::vector<T> rest = tree_sum<T>(step, middle, end, count);
  const detail::StandardFloatMode mode;
  volatile T* const left = total.data();
  const volatile T* const right = rest.data();
  for (std::size_t index = 0; index < count; ++index) left[index] = left[index] + right[index];
  if (count > 3 && first <= 1) {
    const std::uint64_t nan = sizeof(T) == 4 ? 0x7fc0'0000U : 0x7ff8'0000'0000'0000U;
    std::memcpy(&total[3], &nan, sizeof(T));
  }
  return total;
}

template <class T>
[[nodiscard]] bool same_bits(std::span<const T> one, std::span<const T> other) {
  return one.size() == other.size() &&
         (one.empty() || std::memcmp(std::as_bytes(one).data(), std::as_bytes(other).data(), one.size_bytes()) == 0);
}

}  // namespace lockstep::test
