// The ways to compute a CRC-32C. The choice is made at run time, whatever the user's flags say. Each method has
// `supported()`, and `extend(state, bytes)`, which neither inverts the state before nor after.
//
// The instructions are assembly because their intrinsics' headers take longer to compile than all of this folder.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/data/detail/records/little_endian.hpp>
#include <span>

#if defined(__aarch64__)
#include <sys/auxv.h>
#elif !defined(__x86_64__)
#error "lockstep runs on x86-64 and AArch64"
#endif

namespace lockstep::detail {

/// The product of two polynomials modulo Castagnoli's. The highest bit stands for x^0, as in a CRC's state.
[[nodiscard]] constexpr std::uint32_t crc_product(std::uint32_t left, std::uint32_t right) noexcept {
  std::uint32_t product = 0;
  for (; left != 0; left <<= 1U) {
    if ((left >> 31U) != 0) product ^= right;
    right = (right >> 1U) ^ ((right & 1U) != 0 ? 0x82f63b78U : 0U);
  }
  return product;
}

/// x to the power of `exponent`. Multiplying a state by it appends that many zero bits to the message.
[[nodiscard]] constexpr std::uint32_t crc_power(std::size_t exponent) noexcept {
  std::uint32_t power = 1U << 31U;
  for (std::uint32_t square = 1U << 30U; exponent != 0; exponent /= 2, square = crc_product(square, square)) {
    if (exponent % 2 != 0) power = crc_product(power, square);
  }
  return power;
}

/// Appends a fixed number of zero bytes to a message, by one look-up for each byte of the state.
class CrcShift {
 public:
  constexpr explicit CrcShift(std::size_t bytes) noexcept {
    const std::uint32_t factor = crc_power(8 * bytes);
    for (unsigned bit = 0; bit < 32; ++bit) {
      std::uint32_t* const row = table_[bit / 8];
      const std::uint32_t filled = 1U << (bit % 8);
      const std::uint32_t term = crc_product(1U << bit, factor);
      for (std::uint32_t lower = 0; lower < filled; ++lower) row[filled + lower] = row[lower] ^ term;
    }
  }

  [[nodiscard]] std::uint32_t operator()(std::uint32_t state) const noexcept {
    return table_[0][state & 0xffU] ^ table_[1][(state >> 8U) & 0xffU] ^ table_[2][(state >> 16U) & 0xffU] ^
           table_[3][state >> 24U];
  }

 private:
  std::uint32_t table_[4][256]{};  // not std::array, which is several times slower for a compiler to evaluate
};

template <std::size_t Bytes>
inline constexpr CrcShift kCrcShift{Bytes};

/// Eight bytes at a time from tables, on any processor.
struct CrcByTable {
  static bool supported() noexcept { return true; }

  static std::uint32_t extend(std::uint32_t state, std::span<const std::byte> bytes) noexcept {
    const std::byte* at = bytes.data();
    const std::byte* const end = at + bytes.size();
    for (; end - at >= 8; at += 8) {
      state = kCrcShift<8>(state ^ load_little_endian<std::uint32_t>(at)) ^
              kCrcShift<4>(load_little_endian<std::uint32_t>(at + 4));
    }
    for (; at != end; ++at) state = kCrcShift<1>(state ^ static_cast<std::uint32_t>(*at));
    return state;
  }
};

/// The CRC instruction of SSE4.2 or ARMv8. One can start every cycle but takes up to three, so three parts of the
/// message run side by side.
class CrcByInstruction {
 public:
  static bool supported() noexcept {
#if defined(__x86_64__)
    __builtin_cpu_init();
    return __builtin_cpu_supports("sse4.2");
#else
    return (::getauxval(AT_HWCAP) & HWCAP_CRC32) != 0;
#endif
  }

  static std::uint32_t extend(std::uint32_t state, std::span<const std::byte> bytes) noexcept {
    const std::byte* at = bytes.data();
    const std::byte* const end = at + bytes.size();
    for (; end - at >= 3 * kPagedPart; at += 3 * kPagedPart) state = three_parts<kPagedPart>(state, at);
    for (; end - at >= 3 * kLongPart; at += 3 * kLongPart) state = three_parts<kLongPart>(state, at);
    for (; end - at >= 3 * kShortPart; at += 3 * kShortPart) state = three_parts<kShortPart>(state, at);
    std::uint64_t wide = state;
    for (; end - at >= 8; at += 8) add_word(wide, at);
    for (; at != end; ++at) add_byte(wide, static_cast<std::uint8_t>(*at));
    return static_cast<std::uint32_t>(wide);
  }

  /// Parts this long are three streams to the processor's prefetcher, which doubles the rate from memory.
  static constexpr std::ptrdiff_t kPagedPart = 8192;

 private:
  static constexpr std::ptrdiff_t kLongPart = 1024;
  static constexpr std::ptrdiff_t kShortPart = 112;

  template <std::size_t Part>
  static std::uint32_t three_parts(std::uint32_t state, const std::byte* bytes) noexcept {
    std::uint64_t first = state;
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (const std::byte* at = bytes; at != bytes + Part; at += 8) {
      add_word(first, at);
      add_word(second, at + Part);
      add_word(third, at + (2 * Part));
    }
    const std::uint32_t two = kCrcShift<Part>(static_cast<std::uint32_t>(first)) ^ static_cast<std::uint32_t>(second);
    return kCrcShift<Part>(two) ^ static_cast<std::uint32_t>(third);
  }

  // Volatile, or a compiler might run them ahead of the test for support. The state is as wide as its register.
  static void add_word(std::uint64_t& state, const std::byte* bytes) noexcept {
    const auto word = load_little_endian<std::uint64_t>(bytes);
#if defined(__x86_64__)
    asm volatile("crc32 {%1, %0|%0, %1}" : "+r"(state) : "r"(word));
#else
    asm volatile(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
#endif
  }

  static void add_byte(std::uint64_t& state, std::uint8_t byte) noexcept {
#if defined(__x86_64__)
    asm volatile("crc32 {%1, %0|%0, %1}" : "+r"(state) : "r"(byte));
#else
    asm volatile(".arch_extension crc\n\tcrc32cb %w0, %w0, %w1" : "+r"(state) : "r"(byte));
#endif
  }
};

// nvcc's pass for the GPU, which emits none of this, crashes on 64-byte vectors.
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)

/// Carry-less multiplication in AVX-512 folds the message into 64 bytes with the same CRC.
class CrcByFolding {
 public:
  static bool supported() noexcept {
    return CrcByInstruction::supported() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
  }

  static std::uint32_t extend(std::uint32_t state, std::span<const std::byte> bytes) noexcept {
    if (bytes.size() >= 4 * kBlock) {
      const std::size_t whole = bytes.size() - (bytes.size() % kBlock);
      state = CrcByInstruction::extend(0, folded(state, bytes.data(), bytes.data() + whole));
      bytes = bytes.subspan(whole);
    }
    return CrcByInstruction::extend(state, bytes);
  }

 private:
  static constexpr std::size_t kBlock = 64;
  using Block [[gnu::vector_size(kBlock)]] = std::uint64_t;

  /// Moves `sum` `Distance` bytes on in the message, and adds the block at `bytes`, which lies there.
  template <std::size_t Distance>
  [[gnu::target("avx512f,vpclmulqdq")]] static void fold(Block& sum, const void* bytes) noexcept {
    constexpr std::uint64_t low = crc_power((8 * Distance) + 31);
    constexpr std::uint64_t high = crc_power((8 * Distance) - 33);
    const Block factors{low, high, low, high, low, high, low, high};
    Block lows{};
    Block highs{};
    asm("vpclmulqdq {$0, %2, %1, %0|%0, %1, %2, 0}" : "=v"(lows) : "v"(sum), "v"(factors));
    asm("vpclmulqdq {$17, %2, %1, %0|%0, %1, %2, 17}" : "=v"(highs) : "v"(sum), "v"(factors));
    std::memcpy(&sum, bytes, kBlock);
    sum ^= lows ^ highs;
  }

  /// Takes four blocks or more.
  [[gnu::target("avx512f,vpclmulqdq"), gnu::flatten]] static std::array<std::byte, kBlock> folded(
      std::uint32_t state, const std::byte* at, const std::byte* end) noexcept {
    Block first{};
    Block second{};
    Block third{};
    Block fourth{};
    std::memcpy(&first, at, kBlock);
    std::memcpy(&second, at + kBlock, kBlock);
    std::memcpy(&third, at + (2 * kBlock), kBlock);
    std::memcpy(&fourth, at + (3 * kBlock), kBlock);
    first ^= Block{state, 0, 0, 0, 0, 0, 0, 0};
    for (at += 4 * kBlock; static_cast<std::size_t>(end - at) >= 4 * kBlock; at += 4 * kBlock) {
      fold<4 * kBlock>(first, at);
      fold<4 * kBlock>(second, at + kBlock);
      fold<4 * kBlock>(third, at + (2 * kBlock));
      fold<4 * kBlock>(fourth, at + (3 * kBlock));
    }
    fold<2 * kBlock>(first, &third);
    fold<2 * kBlock>(second, &fourth);
    fold<kBlock>(first, &second);
    for (; at != end; at += kBlock) fold<kBlock>(first, at);
    std::array<std::byte, kBlock> result{};
    std::memcpy(result.data(), &first, kBlock);
    return result;
  }
};

#endif

/// Calls `visit(Method{})` for each method of this architecture, the fastest last.
constexpr void for_each_crc_method(auto visit) {
  visit(CrcByTable{});
  visit(CrcByInstruction{});
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  visit(CrcByFolding{});
#endif
}

}  // namespace lockstep::detail
