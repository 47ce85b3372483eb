#include "weights.hpp"

#include <cmath>
#include <random>

namespace fashion_mnist {

std::vector<float> initial_weights(std::uint64_t seed) {
  std::mt19937_64 random{seed};  // the standard fixes an engine's output, but not a distribution's
  std::vector<float> weights(kWeightCount);
  for (const Layer& layer : kLayers) {
    const float bound = std::sqrt(6.0F / static_cast<float>(layer.inputs));  // He's uniform initialisation
    for (std::size_t index = layer.offset; index < layer.bias_offset(); ++index) {
      const float from_minus_one_to_one = (static_cast<float>(random() >> 40U) * 0x1p-23F) - 1.0F;
      weights[index] = bound * from_minus_one_to_one;
    }
  }
  return weights;
}

std::vector<NamedWeights> named_weights() {
  std::vector<NamedWeights> tensors;
  for (int number = 0; const Layer& layer : kLayers) {
    const std::string name = "layers." + std::to_string(number++);
    tensors.push_back({name + ".weight", {layer.inputs, layer.outputs}, layer.offset, layer.inputs * layer.outputs});
    tensors.push_back({name + ".bias", {layer.outputs}, layer.bias_offset(), layer.outputs});
  }
  return tensors;
}

}  // namespace fashion_mnist
