// The optimiser.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fashion_mnist {

/// Stochastic gradient descent with momentum. The same inputs give the same bits on every CPU, which is what keeps
/// the replicas' weights equal without ever sending them again.
class Sgd {
 public:
  static constexpr float kLearningRate = 0.05F;
  static constexpr float kMomentum = 0.9F;

  explicit Sgd(std::size_t weight_count) : velocity_(weight_count) {}

  void update(std::span<float> weights, std::span<const float> gradients);

 private:
  std::vector<float> velocity_;
};

}  // namespace fashion_mnist
