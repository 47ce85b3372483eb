#include "model.hpp"

// Room for the blocks that Eigen packs for a product, which it would otherwise take from the heap every time.
#define EIGEN_STACK_ALLOCATION_LIMIT (1024 * 1024)

#include <Eigen/Core>
#include <algorithm>
#include <utility>

#include "dropout.hpp"
#include "logits.hpp"

namespace fashion_mnist {
namespace {

/// Examples that go through the network together. It bounds the scratch memory.
constexpr std::size_t kChunkSize = kDropoutChunkSize;

void drop_out(std::span<float> units, lockstep::Philox& random) {
  for (float& unit : units) unit *= dropout_gain(random);
}

Eigen::Map<Eigen::MatrixXf> matrix(std::span<float> values, std::size_t rows, std::size_t columns) {
  return {values.data(), static_cast<Eigen::Index>(rows), static_cast<Eigen::Index>(columns)};
}

Eigen::Map<Eigen::MatrixXf> matrix_of(const Layer& layer, std::span<float> all) {
  return matrix(all.subspan(layer.offset), layer.outputs, layer.inputs);
}

Eigen::Map<Eigen::VectorXf> biases_of(const Layer& layer, std::span<float> all) {
  return {&all[layer.bias_offset()], static_cast<Eigen::Index>(layer.outputs)};
}

float* class_column(std::span<float> values, std::size_t column) { return &values[column * kClasses]; }

template <class Function>
void for_each_chunk(std::span<const Example> examples, Function function) {
  for (std::size_t first = 0; first < examples.size(); first += kChunkSize) {
    function(examples.subspan(first, std::min(kChunkSize, examples.size() - first)));
  }
}

}  // namespace

Model::Model(std::vector<float> weights) : weights_{std::move(weights)} {
  activations_.front().resize(kPixels * kChunkSize);
  for (std::size_t index = 0; index < kLayers.size(); ++index) {
    activations_[index + 1].resize(kLayers[index].outputs * kChunkSize);
    deltas_[index].resize(kLayers[index].outputs * kChunkSize);
  }
}

double Model::backward(std::span<const Example> examples, float scale, std::span<float> gradients) {
  std::ranges::fill(gradients, 0.0F);
  return accumulate(examples, scale, gradients);
}

double Model::accumulate(std::span<const Example> examples, float scale, std::span<float> gradients,
                         lockstep::Philox* dropout) {
  double loss = 0;
  for_each_chunk(examples, [&](std::span<const Example> chunk) {
    forward(chunk, dropout);
    loss += differentiate_loss(chunk, scale);
    add_gradients(chunk.size(), dropout != nullptr ? kKeptGain : 1, gradients);
  });
  return loss;
}

std::size_t Model::count_correct(std::span<const Example> examples) {
  std::size_t correct = 0;
  for_each_chunk(examples, [&](std::span<const Example> chunk) {
    forward(chunk);
    for (std::size_t column = 0; column < chunk.size(); ++column) {
      if (predicted_class(class_column(activations_.back(), column)) == chunk[column].label) ++correct;
    }
  });
  return correct;
}

void Model::forward(std::span<const Example> chunk, lockstep::Philox* dropout) {
  float* pixels = activations_.front().data();
  for (const Example& example : chunk) pixels = std::ranges::transform(example.image, pixels, normalised).out;

  for (std::size_t index = 0; index < kLayers.size(); ++index) {
    const Layer& layer = kLayers[index];
    auto outputs = matrix(activations_[index + 1], layer.outputs, chunk.size());
    outputs.colwise() = biases_of(layer, weights_);
    outputs.noalias() += matrix_of(layer, weights_) * matrix(activations_[index], layer.inputs, chunk.size());
    if (index + 1 == kLayers.size()) break;
    outputs = outputs.cwiseMax(0.0F);
    if (dropout != nullptr) drop_out(std::span{activations_[index + 1]}.first(layer.outputs * chunk.size()), *dropout);
  }
}

/// Returns the summed loss, and starts the backward pass with its gradient.
double Model::differentiate_loss(std::span<const Example> chunk, float scale) {
  double loss = 0;
  for (std::size_t column = 0; column < chunk.size(); ++column) {
    loss += static_cast<double>(cross_entropy(class_column(activations_.back(), column), chunk[column].label, scale,
                                              class_column(deltas_.back(), column)));
  }
  return loss;
}

void Model::add_gradients(std::size_t chunk_size, float hidden_gain, std::span<float> gradients) {
  for (std::size_t index = kLayers.size(); index-- > 0;) {
    const Layer& layer = kLayers[index];
    const auto inputs = matrix(activations_[index], layer.inputs, chunk_size);
    const auto deltas = matrix(deltas_[index], layer.outputs, chunk_size);
    matrix_of(layer, gradients).noalias() += deltas * inputs.transpose();
    for (const auto& column : deltas.colwise()) biases_of(layer, gradients) += column;
    if (index == 0) break;

    auto earlier = matrix(deltas_[index - 1], layer.inputs, chunk_size);
    earlier.noalias() = matrix_of(layer, weights_).transpose() * deltas;
    // Back through dropout and the ReLU. Eigen's `select` would branch on every element.
    std::transform(earlier.data(), earlier.data() + earlier.size(), inputs.data(), earlier.data(),
                   [hidden_gain](float delta, float input) { return input > 0 ? delta * hidden_gain : 0.0F; });
  }
}

}  // namespace fashion_mnist
