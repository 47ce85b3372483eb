// The largest values of a change, in 16 bits each.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Top-k sparsification. Each chunk of 4096 floats becomes the least and the greatest magnitude that it keeps, as bf16,
/// and a word for each kept value: a sign, one of 8 even levels between those two, and 12 bits of index. No processor
/// or compiler flag changes a bit of what is decoded.
class SparseCoder {
 public:
  using Word = std::uint16_t;
  static constexpr std::size_t kChunk = 4096;

  /// It keeps one value in `sparsity`, 1 to `kChunk`, rounded up in each chunk.
  explicit SparseCoder(std::size_t sparsity) : sparsity_{sparsity} {}

  [[nodiscard]] std::size_t words_for(std::size_t count) const {
    return (count / kChunk * chunk_words(kChunk)) + (count % kChunk == 0 ? 0 : chunk_words(count % kChunk));
  }

  /// `words` has room for `words_for(values.size())`.
  void encode(std::span<const float> values, std::span<Word> words) const {
    const StandardFloatMode mode;
    std::vector<std::uint64_t> keys;
    for (std::size_t first = 0; first < values.size(); first += kChunk) {
      const auto chunk = values.subspan(first, std::min(kChunk, values.size() - first));
      encode_chunk(chunk, words.subspan(words_for(first), chunk_words(chunk.size())), keys);
    }
  }

  /// Adds `factor` times what `words` has kept to `sums`, which has the length of the encoded values.
  void add(std::span<const Word> words, float factor, std::span<float> sums) const {
    const StandardFloatMode mode;
    for (std::size_t first = 0; first < sums.size(); first += kChunk) {
      const auto chunk = sums.subspan(first, std::min(kChunk, sums.size() - first));
      const auto own = words.subspan(words_for(first), chunk_words(chunk.size()));
      const Levels levels = levels_of(own);
      for (const Word word : own.subspan(kHeaderWords)) {
        const float term = pinned(factor * levels[(word >> kIndexBits) % levels.size()]);
        float& sum = chunk[std::min(word % kChunk, chunk.size() - 1)];
        sum = (word & kSign) != 0 ? sum - term : sum + term;
      }
    }
  }

 private:
  using Levels = std::array<float, 8>;
  static constexpr std::size_t kHeaderWords = 2;
  static constexpr unsigned kIndexBits = 12;
  static constexpr unsigned kSign = 0x8000;

  [[nodiscard]] std::size_t chunk_words(std::size_t count) const { return kHeaderWords + divide_up(count, sparsity_); }

  [[nodiscard]] static float pinned(float value) {
    Scalar::pin(value);
    return value;
  }

  [[nodiscard]] static Levels levels_of(std::span<const Word> header) {
    const auto least = std::bit_cast<float>(std::uint32_t{header[0]} << 16U);
    const auto greatest = std::bit_cast<float>(std::uint32_t{header[1]} << 16U);
    const float step = pinned(pinned(greatest - least) * (1.0F / 7));
    Levels levels{};
    for (std::size_t level = 0; level < levels.size(); ++level)
      levels[level] = pinned(least + pinned(static_cast<float>(level) * step));
    return levels;
  }

  /// Magnitudes are compared by their bits, so NaN is the greatest and is never left out. The index breaks ties.
  static void encode_chunk(std::span<const float> values, std::span<Word> words, std::vector<std::uint64_t>& keys) {
    keys.resize(values.size());
    for (std::size_t index = 0; index < values.size(); ++index)
      keys[index] = (std::uint64_t{std::bit_cast<std::uint32_t>(values[index]) & 0x7FFF'FFFFU} << kIndexBits) | index;
    const auto kept = std::span{keys}.first(words.size() - kHeaderWords);
    std::ranges::nth_element(keys, keys.begin() + std::ssize(kept) - 1, std::greater{});
    words[0] = static_cast<Word>(kept.back() >> (kIndexBits + 16));
    words[1] = static_cast<Word>(std::ranges::max(kept) >> (kIndexBits + 16));
    const Levels levels = levels_of(words);
    for (std::size_t next = kHeaderWords; const std::uint64_t key : kept) {
      const auto magnitude = std::bit_cast<float>(static_cast<std::uint32_t>(key >> kIndexBits));
      std::size_t level = 0;
      while (level + 1 < levels.size() && pinned(magnitude - levels[level]) > pinned(levels[level + 1] - magnitude))
        ++level;
      const std::uint32_t sign = (std::bit_cast<std::uint32_t>(values[key % kChunk]) >> 16U) & kSign;
      words[next++] = static_cast<Word>(sign | (level << kIndexBits) | (key % kChunk));
    }
  }

  std::size_t sparsity_;
};

}  // namespace lockstep::detail
