// Random numbers that depend on the seed, the step and the shard, and on nothing that came before.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep {

/// The counter-based generator Philox 4x32-10 of Salmon et al., as a `std::uniform_random_bit_generator`. It works in
/// device code too, with the same numbers. Making one costs nothing, so make one for each shard of each step, and save
/// none.
///
/// The key is the seed, and the counter is (block, shard, step), low words first. Each block gives four numbers, and
/// the sequence repeats after 2^34.
class Philox {
 public:
  using result_type = std::uint32_t;  ///< All its bits are random.

  /// The start of the sequence for these three. For another use in the same step, take another seed.
  LOCKSTEP_HOST_DEVICE constexpr Philox(std::uint64_t seed, std::uint64_t step, std::uint64_t shard) noexcept
      : seed_{seed}, step_{step}, shard_{low(shard)} {}

  /// @name The range of a number.
  /// @{
  [[nodiscard]] LOCKSTEP_HOST_DEVICE static constexpr result_type min() noexcept { return 0; }
  [[nodiscard]] LOCKSTEP_HOST_DEVICE static constexpr result_type max() noexcept { return UINT32_MAX; }
  /// @}

  /// The next number.
  LOCKSTEP_HOST_DEVICE constexpr result_type operator()() noexcept {
    const std::uint64_t word = place_ % 4;
    if (word == 0 || !has_block_) block_ = block(low(place_ / 4));
    has_block_ = true;
    ++place_;
    if (word < 2) return word == 0 ? block_.first : block_.second;
    return word == 2 ? block_.third : block_.fourth;
  }

  /// The top 24 bits of the next number, as a float in [0, 1). Unlike the distributions of `<random>`, it is the same
  /// with every standard library.
  [[nodiscard]] LOCKSTEP_HOST_DEVICE constexpr float uniform() noexcept {
    return static_cast<float>((*this)() >> 8U) * 0x1p-24F;
  }

  /// Skips `count` numbers at once, so that each thread of a kernel can go to its own.
  LOCKSTEP_HOST_DEVICE constexpr void discard(std::uint64_t count) noexcept {
    place_ += count;
    has_block_ = false;
  }

 private:
  struct Block {  // not an array: indexing one would put it in a GPU's local memory
    std::uint32_t first = 0, second = 0, third = 0, fourth = 0;
  };

  LOCKSTEP_HOST_DEVICE static constexpr std::uint32_t low(std::uint64_t word) noexcept {
    return static_cast<std::uint32_t>(word);
  }
  LOCKSTEP_HOST_DEVICE static constexpr std::uint32_t high(std::uint64_t word) noexcept { return low(word >> 32U); }

  [[nodiscard]] LOCKSTEP_HOST_DEVICE constexpr Block block(std::uint32_t number) const noexcept {
    Block words{number, shard_, low(step_), high(step_)};
    for (std::uint32_t round = 0; round < 10; ++round) {
      const std::uint64_t left = std::uint64_t{0xd251'1f53} * words.first;
      const std::uint64_t right = std::uint64_t{0xcd9e'8d57} * words.third;
      words = {high(right) ^ words.second ^ (low(seed_) + (round * 0x9e37'79b9U)), low(right),
               high(left) ^ words.fourth ^ (high(seed_) + (round * 0xbb67'ae85U)), low(left)};
    }
    return words;
  }

  std::uint64_t seed_;
  std::uint64_t step_;
  std::uint64_t place_ = 0;
  Block block_{};
  std::uint32_t shard_;
  bool has_block_ = false;
};

}  // namespace lockstep

#undef LOCKSTEP_HOST_DEVICE
