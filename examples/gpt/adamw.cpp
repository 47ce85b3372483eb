#include "adamw.hpp"

#include <algorithm>
#include <cmath>

namespace gpt {
namespace {

constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.99F;
constexpr float kEpsilon = 1e-8F;

/// The moments of an unused token decay into denormal numbers, on which many CPUs are a hundred times slower.
float flushed(float value) { return std::abs(value) < 1e-30F ? 0.0F : value; }

}  // namespace

void AdamW::begin_step() {
  clock_ = {clock_[0] + 1, clock_[1] * static_cast<double>(kBeta1), clock_[2] * static_cast<double>(kBeta2)};
}

double AdamW::learning_rate() const {
  return settings_.learning_rate * std::min(1.0, clock_[0] / std::max(1.0, static_cast<double>(settings_.warm_up)));
}

void AdamW::update(std::span<float> weights, std::span<const float> gradients, std::size_t place, bool decays) {
  const auto kept = static_cast<float>(decays ? 1 - (learning_rate() * settings_.weight_decay) : 1);
  const auto rate = static_cast<float>(learning_rate() / (1 - clock_[1]));
  const auto correction = static_cast<float>(1 / (1 - clock_[2]));
  for (std::size_t index = 0; index < weights.size(); ++index) {
    float& mean = means_[place + index];
    float& square = squares_[place + index];
    mean = flushed((kBeta1 * mean) + ((1 - kBeta1) * gradients[index]));
    square = flushed((kBeta2 * square) + ((1 - kBeta2) * gradients[index] * gradients[index]));
    weights[index] = (kept * weights[index]) - (rate * mean / (std::sqrt(square * correction) + kEpsilon));
  }
}

}  // namespace gpt
