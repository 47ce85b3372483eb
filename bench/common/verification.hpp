// Inputs whose reduction is known exactly, for any type, operation and number of ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/reduction.hpp"

namespace bench {

/// One rank's input to an all-reduce, and the result that all must get. The values differ by rank, position and
/// `seed`. They are integers so small that nothing is rounded in any order of operations, so bits are compared.
class KnownAnswer {
 public:
  KnownAnswer(const Reduction& reduction, int rank, int ranks, std::uint64_t seed);

  void write_input(std::span<std::byte> buffer) const;

  /// How many elements of `result` differ from the answer.
  [[nodiscard]] std::uint64_t count_wrong(std::span<const std::byte> result) const;

 private:
  std::size_t element_size_;
  // One period of each: the values repeat, so that a huge buffer is checked at the speed of `memcmp`.
  std::vector<std::byte> input_;
  std::vector<std::byte> answer_;
};

}  // namespace bench
