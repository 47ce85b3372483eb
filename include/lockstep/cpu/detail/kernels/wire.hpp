// The kernels of the lossy wire formats. Every product in them is by a power of two, and so exact: no instruction
// set, and no fusing of operations, changes a bit.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <lockstep/cpu/detail/kernels/fold.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <lockstep/cpu/detail/kernels/lanes.hpp>
#include <type_traits>

namespace lockstep::detail {

/// Both architectures have registers of 16 bytes, whatever else they lack.
template <class Isa>
struct BlockLanes {
  static constexpr std::size_t kLanes = std::max<std::size_t>(Isa::kBytes, 16) / sizeof(float);
  static constexpr std::size_t kRegisters = WireFormat::kBlock / kLanes;
  using Floats = Lanes<float, kLanes>;
  using Words = Lanes<std::int32_t, kLanes>;
  using Bits = Lanes<std::uint32_t, kLanes>;
  using Halves = Lanes<std::uint16_t, kLanes>;
};

template <class Isa>
struct Bf16Block {
  using L = BlockLanes<Isa>;
  static constexpr std::size_t kBytes = block_bytes_of(Wire::bf16);

  [[gnu::always_inline]] static void encode(const std::byte* values, std::byte* /*residuals*/, std::byte* wire) {
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      typename L::Floats floats{};
      std::memcpy(&floats, values + (index * sizeof floats), sizeof floats);
      FloatLanes<Isa, float, L::kLanes>::canonicalise(floats);
      typename L::Bits bits{};
      copy_bits(bits, floats);
      const auto halves = __builtin_convertvector((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U, typename L::Halves);
      std::memcpy(wire + (index * sizeof halves), &halves, sizeof halves);
    }
  }

  [[gnu::always_inline]] static void decode(const std::byte* wire, std::byte* values) {
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      typename L::Halves halves{};
      std::memcpy(&halves, wire + (index * sizeof halves), sizeof halves);
      const typename L::Bits bits = __builtin_convertvector(halves, typename L::Bits) << 16U;
      std::memcpy(values + (index * sizeof bits), &bits, sizeof bits);
    }
  }
};

/// 64 integers from -127 to 127, and then the biased exponent of the largest value, whose integer is 64 or more. An
/// exponent of 255 makes the whole block NaN. Byte `b` of word `w` is element `16 b + w`, so that packing takes only
/// shifts, at any width of register.
///
/// With 4 bits the integers are multiples of 16, and byte `i` of 32 has the upper halves of bytes `i` and `32 + i`.
template <class Isa, Wire W>
struct IntegerBlock {
  using L = BlockLanes<Isa>;
  static constexpr std::size_t kBytes = block_bytes_of(W);

  [[gnu::always_inline]] static void encode(const std::byte* values, std::byte* residuals, std::byte* wire) {
    typename L::Floats floats[L::kRegisters];
    std::memcpy(floats, values, sizeof floats);
    std::int32_t largest = largest_of(floats);
    if (largest == 0) residuals = nullptr;  // a block without a gradient keeps its residuals for one that has
    if (residuals != nullptr) largest = feed_back(floats, largest, residuals);
    const std::int32_t exponent = std::max(largest >> 23, kLeastExponent);
    wire[kBytes - 1] = static_cast<std::byte>(exponent);
    if (exponent == kNotFinite) {
      std::memset(wire, 0, kBytes - 1);
      if (residuals != nullptr) std::memset(residuals, 0, sizeof floats);  // or it would spoil every later step
      return;
    }
    const float step = power_of_two(exponent - 6 + kUnusedBits);
    const float inverse = power_of_two(260 - kUnusedBits - exponent);
    typename L::Bits packed[kWords] = {};
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
      typename L::Floats shifted = (floats[index] * inverse) + 12582912.0F;
      Isa::pin(shifted);
      typename L::Words integers{};
      copy_bits(integers, shifted);
      integers -= 0x4b40'0000;
      const typename L::Words most = typename L::Words{} + (127 >> kUnusedBits);
      const typename L::Words least = -most;
      where_less(most, integers, integers, most);
      where_less(integers, least, integers, least);
      const typename L::Bits bytes = (reinterpret_cast<typename L::Bits>(integers) << kUnusedBits) & 0xffU;
      packed[index % kWords] |= bytes << (8 * (index / kWords));
      if (residuals == nullptr) continue;
      const typename L::Floats lost = floats[index] - (__builtin_convertvector(integers, typename L::Floats) * step);
      std::memcpy(residuals + (index * sizeof lost), &lost, sizeof lost);
    }
    if constexpr (W == Wire::int4) {
      std::uint64_t words[8];
      std::memcpy(words, packed, sizeof words);
      for (std::size_t index = 0; index < 4; ++index) words[index] |= words[4 + index] >> 4U;
      std::memcpy(wire, words, kBytes - 1);
    } else {
      std::memcpy(wire, packed, sizeof packed);
    }
  }

  [[gnu::always_inline]] static void decode(const std::byte* wire, std::byte* values) {
    const auto exponent = static_cast<std::int32_t>(wire[kBytes - 1]);
    if (exponent == kNotFinite) {
      for (std::size_t index = 0; index < WireFormat::kBlock; ++index) std::memcpy(values + (4 * index), &kNan, 4);
      return;
    }
    [[maybe_unused]] std::uint64_t words[8];
    if constexpr (W == Wire::int4) {
      std::memcpy(words, wire, kBytes - 1);
      for (std::size_t index = 0; index < 4; ++index) {
        words[4 + index] = (words[index] << 4U) & kUpperHalves;
        words[index] &= kUpperHalves;
      }
      wire = reinterpret_cast<const std::byte*>(words);
    }
    const float step = power_of_two(exponent - 6);
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      typename L::Bits packed{};
      std::memcpy(&packed, wire + (index % kWords * sizeof packed), sizeof packed);
      const auto integers = reinterpret_cast<typename L::Words>(packed << (24 - (8 * (index / kWords)))) >> 24;
      const typename L::Floats floats = __builtin_convertvector(integers, typename L::Floats) * step;
      std::memcpy(values + (index * sizeof floats), &floats, sizeof floats);
    }
  }

 private:
  static constexpr std::size_t kWords = L::kRegisters / 4;
  static constexpr std::int32_t kUnusedBits = W == Wire::int4 ? 4 : 0;
  static constexpr std::uint64_t kUpperHalves = 0xf0f0'f0f0'f0f0'f0f0;
  static constexpr std::int32_t kNotFinite = 255;
  static constexpr std::int32_t kLeastExponent = 7;  // whose step is the least normal float
  static constexpr std::uint32_t kNan = 0x7fc0'0000;

  [[gnu::always_inline]] static float power_of_two(std::int32_t biased) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(biased) << 23U);
  }

  /// The bits of the largest magnitude.
  [[gnu::always_inline]] static std::int32_t largest_of(const typename L::Floats* floats) {
    typename L::Words largest{};
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      typename L::Words magnitudes{};
      copy_bits(magnitudes, floats[index]);
      magnitudes &= 0x7fff'ffff;
      where_less(largest, magnitudes, largest, magnitudes);
    }
    std::array<std::int32_t, L::kLanes> lanes{};
    std::memcpy(lanes.data(), &largest, sizeof largest);
    std::int32_t most = 0;
    for (const std::int32_t lane : lanes) most = lane > most ? lane : most;
    return most;
  }

  /// Adds the residuals, and returns the new `largest_of`. Any above an eighth of the block's largest value, or with 4
  /// bits above that value, come from a far larger step, which the trainer may have skipped or clipped, so then all are
  /// dropped.
  [[gnu::always_inline]] static std::int32_t feed_back(typename L::Floats* floats, std::int32_t largest,
                                                       const std::byte* residuals) {
    typename L::Floats lost[L::kRegisters];
    std::memcpy(lost, residuals, sizeof lost);
    if (largest_of(lost) > largest - (W == Wire::int4 ? 0 : 3 << 23)) return largest;
    for (std::size_t index = 0; index < L::kRegisters; ++index) {
      floats[index] += lost[index];
      Isa::pin(floats[index]);
    }
    return largest_of(floats);
  }
};

/// A format's two functions for one instruction set. They hand whole blocks to its kernels, and pad the last.
template <class Isa, class Block>
class WireKernels {
 public:
  static void encode(const float* values, float* residuals, std::byte* wire, std::size_t count) {
    const StandardFloatMode mode;
    const std::size_t whole = count / kBlock * kBlock;
    run<Encode>(values, wire, residuals, whole);
    if (whole == count) return;
    std::array<float, kBlock> last{};
    std::array<float, kBlock> lost{};
    std::copy(values + whole, values + count, last.begin());
    if (residuals != nullptr) std::copy(residuals + whole, residuals + count, lost.begin());
    run<Encode>(last.data(), wire + (whole / kBlock * Block::kBytes), lost.data(), kBlock);
    if (residuals != nullptr) std::copy_n(lost.begin(), count - whole, residuals + whole);
  }

  static void decode(const std::byte* wire, float* values, std::size_t count) {
    const StandardFloatMode mode;
    const std::size_t whole = count / kBlock * kBlock;
    run<Decode>(wire, values, nullptr, whole);
    if (whole == count) return;
    std::array<float, kBlock> last{};
    run<Decode>(wire + (whole / kBlock * Block::kBytes), last.data(), nullptr, kBlock);
    std::copy_n(last.begin(), count - whole, values + whole);
  }

 private:
  static constexpr std::size_t kBlock = WireFormat::kBlock;
  static constexpr std::size_t kFloatBytes = kBlock * sizeof(float);

  struct Encode {
    [[gnu::always_inline]] static std::size_t run(const Fold& fold, std::size_t /*first*/) {
      const std::byte* const values = fold.inputs[0];
      std::byte* const wire = fold.outputs[0];
      std::byte* const residuals = fold.outputs[1];
      for (std::size_t block = 0, blocks = fold.count / kBlock; block < blocks; ++block) {
        Block::encode(values + (block * kFloatBytes),
                      residuals == nullptr ? nullptr : residuals + (block * kFloatBytes),
                      wire + (block * Block::kBytes));
      }
      return fold.count;
    }
  };

  struct Decode {
    [[gnu::always_inline]] static std::size_t run(const Fold& fold, std::size_t /*first*/) {
      const std::byte* const wire = fold.inputs[0];
      std::byte* const values = fold.outputs[0];
      for (std::size_t block = 0, blocks = fold.count / kBlock; block < blocks; ++block) {
        Block::decode(wire + (block * Block::kBytes), values + (block * kFloatBytes));
      }
      return fold.count;
    }
  };

  template <class Body>
  static void run(const void* from, void* to, void* residuals, std::size_t count) {
    const std::array inputs{static_cast<const std::byte*>(from)};
    const std::array outputs{static_cast<std::byte*>(to), static_cast<std::byte*>(residuals)};
    Isa::template run<Body>({.inputs = inputs, .outputs = outputs, .count = count}, 0);
  }
};

template <class Isa, Wire W>
using BlockOf = std::conditional_t<W == Wire::bf16, Bf16Block<Isa>, IntegerBlock<Isa, W>>;

template <class Isa, Wire W>
inline constexpr WireFormat kWireFormat{.block_bytes = BlockOf<Isa, W>::kBytes,
                                        .encode = &WireKernels<Isa, BlockOf<Isa, W>>::encode,
                                        .decode = &WireKernels<Isa, BlockOf<Isa, W>>::decode};

/// With the widest kernels that this processor runs.
template <Wire W>
[[nodiscard]] const WireFormat& best_wire_format() {
  const WireFormat* widest = &kWireFormat<Scalar, W>;
  for_each_vector_set([&widest]<class Isa>(Isa) {
    if (Isa::supported()) widest = &kWireFormat<Isa, W>;
  });
  return *widest;
}

}  // namespace lockstep::detail
