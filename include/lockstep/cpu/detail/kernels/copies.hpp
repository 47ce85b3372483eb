// Copies for memory that another core uses next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/bytes.hpp>

namespace lockstep::detail {

/// Moves `cell` to `output` and `input` to `cell`, line by line, so that each line changes cores once and not twice.
/// Returns how many of `bytes` it did.
inline std::size_t pass_through(const std::byte* input, std::byte* cell, std::byte* output,
                                std::size_t bytes) noexcept {
  std::size_t at = 0;
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    prefetch_ahead(input, at, bytes);
    std::memcpy(output + at, cell + at, kCacheLine);
    std::memcpy(cell + at, input + at, kCacheLine);
  }
  return at;
}

#if defined(__x86_64__)

inline constexpr bool kHasStreamingStores = true;

/// Writes a whole, aligned cache line to memory, and leaves it in no cache.
inline void stream_line(std::byte* to, const std::byte* from) noexcept {
  using Quarter = long long __attribute__((vector_size(16)));
  const auto stream_quarter = [=](std::size_t at) {
    Quarter quarter{};
    std::memcpy(&quarter, from + at, sizeof quarter);
    asm volatile("movntdq {%1, %0|%0, %1}" : "=m"(*reinterpret_cast<Quarter*>(to + at)) : "x"(quarter));
  };
  stream_quarter(0);
  stream_quarter(16);
  stream_quarter(32);
  stream_quarter(48);
}

/// A releasing store does not order streaming ones; this does.
inline void finish_streaming() noexcept { asm volatile("sfence" : : : "memory"); }

#else

inline constexpr bool kHasStreamingStores = false;
inline void stream_line(std::byte* to, const std::byte* from) noexcept { std::memcpy(to, from, kCacheLine); }
inline void finish_streaming() noexcept {}

#endif

/// `copy_bytes`, which with `streams` writes past the caches.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes, bool streams) noexcept {
  if (!streams || bytes < 2 * kCacheLine) return copy_bytes(to, from, bytes);
  std::size_t at = (kCacheLine - (reinterpret_cast<std::uintptr_t>(to) % kCacheLine)) % kCacheLine;
  copy_bytes(to, from, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    prefetch_ahead(from, at, bytes);
    stream_line(to + at, from + at);
  }
  copy_bytes(to + at, from + at, bytes - at);
  finish_streaming();
}

}  // namespace lockstep::detail
