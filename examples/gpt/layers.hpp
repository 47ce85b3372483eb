// The model's parts. Each `forward` keeps what its `backward` needs. Each `backward` takes the gradient of the loss at
// the output, adds to the gradients of its weights, and returns the gradient at the input. A result is the layer's own
// memory, and lasts until the same call comes again. Each call is given its weights, which may move between calls.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <random>
#include <span>
#include <vector>

#include "matrix.hpp"

namespace gpt {

/// The generator for dropout. Its bytes are all of its state.
using Random = std::mt19937_64;

/// A parameter's values and their gradient. A vector is one row.
template <class Real>
struct Weight {
  Matrix<Real> values;
  Matrix<Real> gradient;
};

/// A layer's parameters: a matrix or a gain, and its bias if it has one.
template <class Real>
struct LayerWeights {
  Weight<Real> weight;
  Weight<Real> bias{};

  [[nodiscard]] bool has_bias() const { return bias.values.data != nullptr; }
};

/// Memory for a matrix, which stays from step to step.
template <class Real>
class Scratch {
 public:
  Matrix<Real> zeroes(std::size_t rows, std::size_t columns) {
    values_.assign(rows * columns, Real{0});
    return matrix_ = {values_.data(), rows, columns};
  }
  Matrix<Real> zeroes_like(Matrix<Real> other) { return zeroes(other.rows, other.columns); }
  [[nodiscard]] std::span<Real> operator[](std::size_t row) const { return matrix_[row]; }
  [[nodiscard]] Matrix<Real> matrix() const { return matrix_; }

 private:
  std::vector<Real> values_;
  Matrix<Real> matrix_;
};

template <class Real>
void add_to(std::span<Real> sum, std::span<Real> values) {
  for (std::size_t index = 0; index < sum.size(); ++index) sum[index] += values[index];
}

template <class Real>
void add_to(Matrix<Real> sum, Matrix<Real> values) {
  for (std::size_t row = 0; row < sum.rows; ++row) add_to(sum[row], values[row]);
}

/// Replaces `values` with the softmax of `scale` times them, and returns the logarithm of its denominator. That is
/// added up as a `Sum`.
template <class Real, class Sum = Real>
Real softmax(std::span<Real> values, Real scale = 1) {
  constexpr Real kLeastExponent = -30;  // keeps slow denormal numbers out of the products that follow
  const Real greatest = *std::ranges::max_element(values);
  Sum sum = 0;
  for (Real& value : values) {
    value = std::exp(std::max(scale * (value - greatest), kLeastExponent));
    sum += static_cast<Sum>(value);
  }
  const auto total = static_cast<Real>(sum);
  for (Real& value : values) value /= total;
  return std::log(total) + (scale * greatest);
}

template <class Real>
class Linear {
 public:
  Matrix<Real> forward(const LayerWeights<Real>& layer, Matrix<Real> input) {
    input_ = input;
    const Matrix<Real> output = output_.zeroes(input.rows, layer.weight.values.rows);
    for (std::size_t row = 0; layer.has_bias() && row < output.rows; ++row) add_to(output[row], layer.bias.values[0]);
    add_product(output, input, layer.weight.values, Transposed::right);
    return output;
  }

  Matrix<Real> backward(const LayerWeights<Real>& layer, Matrix<Real> delta) {
    for (std::size_t row = 0; layer.has_bias() && row < delta.rows; ++row) add_to(layer.bias.gradient[0], delta[row]);
    add_product(layer.weight.gradient, delta, input_, Transposed::left);
    add_product(earlier_.zeroes_like(input_), delta, layer.weight.values);
    return earlier_.matrix();
  }

 private:
  Matrix<Real> input_;
  Scratch<Real> output_;
  Scratch<Real> earlier_;
};

template <class Real>
class LayerNorm {
 public:
  Matrix<Real> forward(const LayerWeights<Real>& layer, Matrix<Real> input) {
    const auto& [gain, bias] = layer;
    const auto width = static_cast<Real>(input.columns);
    normal_.zeroes_like(input);
    output_.zeroes_like(input);
    scales_.resize(input.rows);
    for (std::size_t row = 0; row < input.rows; ++row) {
      Real mean = 0;
      Real variance = 0;
      for (const Real value : input[row]) mean += value / width;
      for (const Real value : input[row]) variance += (value - mean) * (value - mean) / width;
      scales_[row] = 1 / std::sqrt(variance + static_cast<Real>(1e-5));
      for (std::size_t column = 0; column < input.columns; ++column) {
        normal_[row][column] = (input[row][column] - mean) * scales_[row];
        output_[row][column] = (normal_[row][column] * gain.values[0][column]) + bias.values[0][column];
      }
    }
    return output_.matrix();
  }

  Matrix<Real> backward(const LayerWeights<Real>& layer, Matrix<Real> delta) {
    const auto& [gain, bias] = layer;
    const auto width = static_cast<Real>(delta.columns);
    earlier_.zeroes_like(delta);
    for (std::size_t row = 0; row < delta.rows; ++row) {
      const std::span<Real> normal = normal_[row];
      const std::span<Real> earlier = earlier_[row];
      Real mean = 0;
      Real along_normal = 0;
      for (std::size_t column = 0; column < delta.columns; ++column) {
        gain.gradient[0][column] += delta[row][column] * normal[column];
        bias.gradient[0][column] += delta[row][column];
        earlier[column] = delta[row][column] * gain.values[0][column];
        mean += earlier[column] / width;
        along_normal += earlier[column] * normal[column] / width;
      }
      for (std::size_t column = 0; column < delta.columns; ++column) {
        earlier[column] = (earlier[column] - mean - (normal[column] * along_normal)) * scales_[row];
      }
    }
    return earlier_.matrix();
  }

 private:
  std::vector<Real> scales_;
  Scratch<Real> normal_;
  Scratch<Real> output_;
  Scratch<Real> earlier_;
};

/// The square of ReLU, which is cheaper than GELU.
template <class Real>
struct SquaredRelu {
  static Real value(Real input) { return input * relu(input); }
  static Real slope(Real input) { return 2 * relu(input); }
  static Real relu(Real input) { return (input + std::abs(input)) / 2; }  // without a branch
};

/// GELU in GPT-2's approximation.
template <class Real>
struct Gelu {
  static constexpr auto kScale = static_cast<Real>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  static constexpr auto kCubic = static_cast<Real>(0.044715);

  static Real value(Real input) { return input * (1 + gate(input)) / 2; }
  static Real slope(Real input) {
    const Real tanh = gate(input);
    return (1 + tanh + (input * (1 - (tanh * tanh)) * kScale * (1 + (3 * kCubic * input * input)))) / 2;
  }
  static Real gate(Real input) { return std::tanh(kScale * input * (1 + (kCubic * input * input))); }
};

/// Applies a `Function` such as those above to each element. Its `backward` works in place.
template <class Real>
class Activation {
 public:
  template <class Function>
  Matrix<Real> forward(Function /*function*/, Matrix<Real> input) {
    input_ = input;
    output_.zeroes_like(input);
    for (std::size_t row = 0; row < input.rows; ++row) {
      std::ranges::transform(input[row], output_[row].begin(), [](Real value) { return Function::value(value); });
    }
    return output_.matrix();
  }

  template <class Function>
  Matrix<Real> backward(Function /*function*/, Matrix<Real> delta) {
    for (std::size_t row = 0; row < delta.rows; ++row) {
      for (std::size_t column = 0; column < delta.columns; ++column)
        delta[row][column] *= Function::slope(input_[row][column]);
    }
    return delta;
  }

 private:
  Matrix<Real> input_;
  Scratch<Real> output_;
};

/// How much of each block's output to drop. With a rate of 0 it needs no generator.
struct Noise {
  double rate = 0;
  Random* random = nullptr;
};

/// Its `forward` works in place.
template <class Real>
class Dropout {
 public:
  Matrix<Real> forward(Matrix<Real> input, Noise noise) {
    is_on_ = noise.rate > 0;
    if (!is_on_) return input;
    const auto threshold = static_cast<Random::result_type>(noise.rate * 0x1p64);
    const auto kept = static_cast<Real>(1 / (1 - noise.rate));
    mask_.zeroes_like(input);
    for (std::size_t row = 0; row < input.rows; ++row) {
      for (std::size_t column = 0; column < input.columns; ++column) {
        mask_[row][column] = (*noise.random)() < threshold ? 0 : kept;
        input[row][column] *= mask_[row][column];
      }
    }
    return input;
  }

  Matrix<Real> backward(Matrix<Real> delta) {
    if (!is_on_) return delta;
    for (std::size_t row = 0; row < delta.rows; ++row) {
      for (std::size_t column = 0; column < delta.columns; ++column) mask_[row][column] *= delta[row][column];
    }
    return mask_.matrix();
  }

 private:
  bool is_on_ = false;
  Scratch<Real> mask_;
};

}  // namespace gpt
