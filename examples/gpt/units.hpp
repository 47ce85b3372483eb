// The model's units: the embeddings, a block and the head. Each pass is given the unit's layers, in the order of
// `parameters_of`, and keeps no reference to them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "attention.hpp"
#include "layers.hpp"
#include "parameters.hpp"

namespace gpt {

template <class Real>
using Layers = std::vector<LayerWeights<Real>>;

template <class Real>
class Embeddings {
 public:
  static constexpr std::size_t kTokens = 0;
  static constexpr std::size_t kPositions = 1;

  /// Returns the residual stream. Every `length` tokens are one sequence. They must last until `backward`.
  Matrix<Real> forward(const Layers<Real>& layers, std::span<const Token> tokens, std::size_t length) {
    tokens_ = tokens;
    length_ = length;
    const Matrix<Real> stream = stream_.zeroes(tokens.size(), layers[kTokens].weight.values.columns);
    for (std::size_t row = 0; row < tokens.size(); ++row) {
      add_to(stream[row], layers[kTokens].weight.values[tokens[row]]);
      add_to(stream[row], layers[kPositions].weight.values[row % length]);
    }
    return stream;
  }

  void backward(const Layers<Real>& layers, Matrix<Real> delta) {
    for (std::size_t row = 0; row < tokens_.size(); ++row) {
      add_to(layers[kTokens].weight.gradient[tokens_[row]], delta[row]);
      add_to(layers[kPositions].weight.gradient[row % length_], delta[row]);
    }
  }

 private:
  std::span<const Token> tokens_;
  std::size_t length_ = 0;
  Scratch<Real> stream_;
};

template <class Real>
class Block {
 public:
  explicit Block(const Shape& shape) : uses_gelu_{shape.architecture == Architecture::gpt2}, attention_{shape.heads} {}

  /// Adds to the residual `stream`.
  void forward(const Layers<Real>& layers, Matrix<Real> stream, std::size_t length, Noise noise) {
    Matrix<Real> values = attention_norm_.forward(layers[kAttentionNorm], stream);
    values = attention_.forward(attention_in_.forward(layers[kAttentionIn], values), length);
    add_to(stream, attention_dropout_.forward(attention_out_.forward(layers[kAttentionOut], values), noise));

    values = mlp_in_.forward(layers[kMlpIn], mlp_norm_.forward(layers[kMlpNorm], stream));
    values = uses_gelu_ ? activation_.forward(Gelu<Real>{}, values) : activation_.forward(SquaredRelu<Real>{}, values);
    add_to(stream, mlp_dropout_.forward(mlp_out_.forward(layers[kMlpOut], values), noise));
  }

  /// Turns the stream's gradient after the block into that before it.
  void backward(const Layers<Real>& layers, Matrix<Real> delta) {
    Matrix<Real> inner = mlp_out_.backward(layers[kMlpOut], mlp_dropout_.backward(delta));
    inner = uses_gelu_ ? activation_.backward(Gelu<Real>{}, inner) : activation_.backward(SquaredRelu<Real>{}, inner);
    add_to(delta, mlp_norm_.backward(layers[kMlpNorm], mlp_in_.backward(layers[kMlpIn], inner)));

    inner = attention_out_.backward(layers[kAttentionOut], attention_dropout_.backward(delta));
    inner = attention_in_.backward(layers[kAttentionIn], attention_.backward(inner));
    add_to(delta, attention_norm_.backward(layers[kAttentionNorm], inner));

    // The keys' bias has no effect, so its gradient is rounding errors, which Adam would blow up to full steps.
    if (layers[kAttentionIn].has_bias())
      std::ranges::fill(layers[kAttentionIn].bias.gradient[0].subspan(delta.columns, delta.columns), Real{0});
  }

 private:
  enum Layer : std::size_t { kAttentionNorm, kAttentionIn, kAttentionOut, kMlpNorm, kMlpIn, kMlpOut };

  bool uses_gelu_;
  LayerNorm<Real> attention_norm_;
  Linear<Real> attention_in_;
  Attention<Real> attention_;
  Linear<Real> attention_out_;
  Dropout<Real> attention_dropout_;
  LayerNorm<Real> mlp_norm_;
  Linear<Real> mlp_in_;
  Activation<Real> activation_;
  Linear<Real> mlp_out_;
  Dropout<Real> mlp_dropout_;
};

/// Turns the residual stream into logits.
template <class Real>
class Head {
 public:
  Matrix<Real> forward(const Layers<Real>& layers, Matrix<Real> stream) {
    return output_.forward(layers[kOutput], norm_.forward(layers[kNorm], stream));
  }

  Matrix<Real> backward(const Layers<Real>& layers, Matrix<Real> delta) {
    return norm_.backward(layers[kNorm], output_.backward(layers[kOutput], delta));
  }

 private:
  enum Layer : std::size_t { kNorm, kOutput };

  LayerNorm<Real> norm_;
  Linear<Real> output_;
};

}  // namespace gpt
