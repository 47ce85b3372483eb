// The network's weights as one flat array, so that one collective moves them all. Gradients have the same layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "dataset.hpp"

namespace fashion_mnist {

/// A dense layer's place in the array: a column-major `outputs` x `inputs` matrix, then `outputs` biases.
struct Layer {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t offset = 0;

  [[nodiscard]] constexpr std::size_t bias_offset() const { return offset + (inputs * outputs); }
  [[nodiscard]] constexpr std::size_t end_offset() const { return bias_offset() + outputs; }
};

inline constexpr std::array<Layer, 3> kLayers = [] {
  const Layer first{.inputs = kPixels, .outputs = 256};
  const Layer second{.inputs = first.outputs, .outputs = 128, .offset = first.end_offset()};
  const Layer third{.inputs = second.outputs, .outputs = kClasses, .offset = second.end_offset()};
  return std::array{first, second, third};
}();

inline constexpr std::size_t kWeightCount = kLayers.back().end_offset();

/// One tensor of the array, as checkpoints name it.
struct NamedWeights {
  std::string name;
  std::vector<std::size_t> shape;
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// In the array's order.
[[nodiscard]] std::vector<NamedWeights> named_weights();

/// Random matrices and zero biases. A seed gives the same bits on every CPU and standard library.
[[nodiscard]] std::vector<float> initial_weights(std::uint64_t seed);

}  // namespace fashion_mnist
