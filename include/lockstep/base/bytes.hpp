// Units of memory, and copying it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = kKiB * kKiB;
inline constexpr std::size_t kSmallPage = 4 * kKiB;

/// The processor does not prefetch across pages.
inline void prefetch_ahead(const std::byte* from, std::size_t at, std::size_t bytes) noexcept {
  __builtin_prefetch(from + std::min(at + (2 * kKiB), bytes));
}

/// `memcpy`, for no bytes too. From 2 KiB glibc's uses `rep movsb`, which on AMD's Zen 3 is eight times slower if the
/// target is a few bytes from the source's offset in a page.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  const std::uintptr_t shift =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % kSmallPage;
  std::size_t at = 0;
  if (bytes > 2 * kKiB && shift != 0 && (shift < kCacheLine || shift > kSmallPage - kCacheLine)) [[unlikely]] {
    for (; at + kCacheLine <= bytes; at += kCacheLine) {
      prefetch_ahead(from, at, bytes);
      std::memcpy(to + at, from + at, kCacheLine);
    }
  }
  if (at != bytes) std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace lockstep::detail
