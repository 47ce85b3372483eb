// Vectors that share no cache line with anything else.
#pragma once

#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <new>
#include <vector>

namespace lockstep::detail {

/// An allocator that aligns and pads to cache lines, against false sharing.
template <class T>
struct CacheAlignedAllocator {
  using value_type = T;
  /// Processors fetch lines in pairs.
  static constexpr std::size_t kAlignment = 2 * kCacheLine;

  CacheAlignedAllocator() = default;
  template <class Other>
  explicit CacheAlignedAllocator(const CacheAlignedAllocator<Other>& /*other*/) noexcept {}

  [[nodiscard]] static T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(round_up(sizeof(T) * count, kAlignment), std::align_val_t{kAlignment}));
  }
  static void deallocate(T* memory, std::size_t /*count*/) noexcept {
    ::operator delete(memory, std::align_val_t{kAlignment});
  }

  friend bool operator==(const CacheAlignedAllocator&, const CacheAlignedAllocator&) = default;
};

/// A vector for what a replica writes in every call. One thread makes all replicas, so plain vectors would lie side by
/// side.
template <class T>
using CacheAlignedVector = std::vector<T, CacheAlignedAllocator<T>>;

}  // namespace lockstep::detail
