// An example as it goes to a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataset.hpp"

namespace fashion_mnist::gpu {

/// Unlike an `Example`, it holds its pixels, so it can be copied as bytes.
struct Sample {
  std::uint8_t pixels[kPixels];  // NOLINT(modernize-avoid-c-arrays): a kernel cannot call std::array's members
  std::uint8_t label;
};

[[nodiscard]] inline Sample sample_of(const Example& example) {
  Sample sample{.pixels = {}, .label = example.label};
  std::ranges::copy(example.image, sample.pixels);
  return sample;
}

}  // namespace fashion_mnist::gpu
