// The network: 784-256-128-10, with ReLU and softmax cross-entropy. It knows nothing of replicas.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/train/philox.hpp>
#include <span>
#include <vector>

#include "dataset.hpp"
#include "weights.hpp"

namespace fashion_mnist {

/// The weights, and the scratch memory to compute with them. No call allocates, whatever the size of its batch.
class Model {
 public:
  explicit Model(std::vector<float> weights);

  [[nodiscard]] std::span<float> weights() { return weights_; }

  /// Returns the summed loss of `examples`, and overwrites `gradients` with the gradient of `scale`
  /// times that sum. With no examples, both are zero.
  double backward(std::span<const Example> examples, float scale, std::span<float> gradients);

  /// The same, but it adds to `gradients`. With `dropout`, a tenth of the hidden units are left out.
  double accumulate(std::span<const Example> examples, float scale, std::span<float> gradients,
                    lockstep::Philox* dropout = nullptr);

  /// How many of `examples` it labels correctly.
  [[nodiscard]] std::size_t count_correct(std::span<const Example> examples);

 private:
  void forward(std::span<const Example> chunk, lockstep::Philox* dropout = nullptr);
  double differentiate_loss(std::span<const Example> chunk, float scale);
  void add_gradients(std::size_t chunk_size, float hidden_gain, std::span<float> gradients);

  std::vector<float> weights_;
  // One column an example. Layer i reads activations_[i] and writes activations_[i + 1]; deltas_[i] is the gradient
  // of the loss at its output.
  std::array<std::vector<float>, kLayers.size() + 1> activations_;
  std::array<std::vector<float>, kLayers.size()> deltas_;
};

}  // namespace fashion_mnist
