// The coding of the largest changes.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/train/detail/local_steps/sparse_coder.hpp>
#include <vector>

namespace lockstep::test {
namespace {

[[nodiscard]] std::vector<float> after_sparse_coding(const std::vector<float>& values, std::size_t sparsity) {
  const detail::SparseCoder coder{sparsity};
  std::vector<detail::SparseCoder::Word> words(coder.words_for(values.size()));
  coder.encode(values, words);
  std::vector<float> sums(values.size());
  coder.add(words, 1, sums);
  return sums;
}

}  // namespace

TEST_CASE("sparse coding keeps the largest values of each chunk, to half a level") {
  for (const std::size_t count : {0U, 1U, 17U, 4096U, 4097U, 9000U}) {
    for (const std::size_t sparsity : {2U, 16U, 100U, 4096U}) {
      std::vector<float> values(count);
      for (std::size_t index = 0; index < count; ++index) values[index] = std::sin(static_cast<float>(index + 1));
      const std::vector<float> decoded = after_sparse_coding(values, sparsity);
      for (std::size_t first = 0; first < count; first += 4096) {
        const std::size_t size = std::min<std::size_t>(4096, count - first);
        std::size_t kept = 0;
        float least_kept = 1;
        float most_left = 0;
        float error = 0;
        for (std::size_t index = first; index < first + size; ++index) {
          if (decoded[index] == 0) {
            most_left = std::max(most_left, std::abs(values[index]));
            continue;
          }
          ++kept;
          least_kept = std::min(least_kept, std::abs(values[index]));
          error = std::max(error, std::abs(decoded[index] - values[index]));
        }
        INFO(count, " values, one in ", sparsity);
        CHECK(kept == (size + sparsity - 1) / sparsity);
        CHECK(most_left <= least_kept);
        CHECK(error <= ((1 - least_kept) / 14) + (1.0F / 256));
      }
    }
  }
}

TEST_CASE("sparse coding leaves zeros alone, and never hides a value that is not finite") {
  std::vector<float> values(300);
  CHECK(after_sparse_coding(values, 16) == values);
  for (const std::uint32_t bits : {0x7F80'0000U, 0xFF80'0000U, 0x7FC0'0000U, 0x7F80'0001U}) {
    std::ranges::fill(values, 3e38F);
    values[7] = std::bit_cast<float>(bits);
    CHECK((std::bit_cast<std::uint32_t>(after_sparse_coding(values, 16)[7]) & 0x7F80'0000U) == 0x7F80'0000U);
  }
}

}  // namespace lockstep::test
