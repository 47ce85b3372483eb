#include "sgd.hpp"

#include <cmath>

namespace fashion_mnist {

void Sgd::update(std::span<float> weights, std::span<const float> gradients) {
  // A dead unit's velocity decays into denormal numbers, on which many CPUs are a hundred times slower.
  constexpr float kNegligible = 1e-20F;
  for (std::size_t index = 0; index < velocity_.size(); ++index) {
    const float velocity = (kMomentum * velocity_[index]) + gradients[index];
    velocity_[index] = std::abs(velocity) < kNegligible ? 0.0F : velocity;
    weights[index] -= kLearningRate * velocity_[index];
  }
}

}  // namespace fashion_mnist
