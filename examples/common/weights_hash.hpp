// How replicas, and runs, show that they agree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

namespace common {

/// A fingerprint of the bits (64-bit FNV-1a). `hash` is that of the weights before these.
[[nodiscard]] inline std::uint64_t hash_of(std::span<const float> weights, std::uint64_t hash = 0xcbf29ce484222325U) {
  for (const std::byte byte : std::as_bytes(weights)) {
    hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3U;
  }
  return hash;
}

/// @throws std::runtime_error if the results of a process's replicas differ in their `weights_hash`.
template <class Result>
void require_same_hash(std::span<const Result> results) {
  for (std::size_t index = 1; index < results.size(); ++index) {
    if (results[index].weights_hash != results.front().weights_hash) {
      throw std::runtime_error{"local replicas 0 and " + std::to_string(index) + " ended with different weights"};
    }
  }
}

}  // namespace common
