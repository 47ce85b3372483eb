// The dropout of --reproducible, on any device.
#pragma once

#include <cstddef>
#include <lockstep/train/philox.hpp>

#include "host_device.hpp"

namespace fashion_mnist {

inline constexpr float kDropped = 0.1F;
/// For the units that dropout keeps, so that their sum stays the same on average.
inline constexpr float kKeptGain = 1 / (1 - kDropped);
/// Numbers are drawn layer by layer for this many examples at a time, so that all devices drop the same units.
inline constexpr std::size_t kDropoutChunkSize = 256;

/// What to multiply the next hidden unit by. It takes one number of `random`.
[[nodiscard]] FASHION_MNIST_HOST_DEVICE inline float dropout_gain(lockstep::Philox& random) {
  if (random.uniform() < kDropped) return 0;
  return kKeptGain;
}

}  // namespace fashion_mnist
