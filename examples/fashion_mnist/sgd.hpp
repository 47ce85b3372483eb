// The optimiser.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "host_device.hpp"

namespace fashion_mnist {

/// Stochastic gradient descent with momentum. The same inputs give the same bits on every CPU, which is what keeps
/// the replicas' weights equal without ever sending them again.
class Sgd {
 public:
  static constexpr float kLearningRate = 0.05F;
  static constexpr float kMomentum = 0.9F;

  explicit Sgd(std::size_t weight_count) : velocity_(weight_count) {}

  [[nodiscard]] std::span<float> velocity() { return velocity_; }

  void update(std::span<float> weights, std::span<const float> gradients) { update(weights, velocity_, gradients); }

  /// For a ps task, which keeps the velocity itself.
  static void update(std::span<float> weights, std::span<float> velocity, std::span<const float> gradients);

  /// For asynchronous workers. Stale gradients act as a momentum of their own, and training diverges with both.
  static void update_stale(std::span<float> weights, std::span<const float> gradients, std::size_t step, int workers);

  /// The rule for one weight. A file that calls it must be compiled without fused multiply-add.
  FASHION_MNIST_HOST_DEVICE static void step(float& weight, float& velocity, float gradient) {
    // A dead unit's velocity decays into denormal numbers, on which many CPUs are a hundred times slower.
    constexpr float kNegligible = 1e-20F;
    const float sum = (kMomentum * velocity) + gradient;
    velocity = std::abs(sum) < kNegligible ? 0.0F : sum;
    weight -= kLearningRate * velocity;
  }

 private:
  std::vector<float> velocity_;
};

}  // namespace fashion_mnist
