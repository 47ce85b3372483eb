#include "sgd.hpp"

namespace fashion_mnist {

void Sgd::update(std::span<float> weights, std::span<float> velocity, std::span<const float> gradients) {
  for (std::size_t index = 0; index < weights.size(); ++index) step(weights[index], velocity[index], gradients[index]);
}

void Sgd::update_stale(std::span<float> weights, std::span<const float> gradients, std::size_t step, int workers) {
  constexpr float kRateOfAll = 0.75F;
  constexpr float kStepsToHalve = 600;
  const float rate = kRateOfAll / static_cast<float>(workers) / (1 + (static_cast<float>(step) / kStepsToHalve));
  for (std::size_t index = 0; index < weights.size(); ++index) weights[index] -= rate * gradients[index];
}

}  // namespace fashion_mnist
