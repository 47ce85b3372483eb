// A GPT: embeddings, pre-norm blocks of attention and an MLP, and a softmax over the vocabulary. It knows nothing of
// replicas.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "attention.hpp"
#include "layers.hpp"
#include "parameters.hpp"

namespace gpt {

/// The constructor takes its tensors from `next()`, in the order of `parameters_of`.
template <class Real>
class Block {
 public:
  static constexpr std::size_t kTensors = 11;

  Block(std::size_t heads, const std::function<Weight<Real>()>& next)
      : attention_norm_{next(), next()},
        attention_in_{next()},
        attention_{heads},
        attention_out_{next(), next()},
        mlp_norm_{next(), next()},
        mlp_in_{next(), next()},
        mlp_out_{next(), next()} {}

  /// Adds to the residual `stream`.
  void forward(Matrix<Real> stream, std::size_t length, Noise noise) {
    const Matrix<Real> mixed = attention_.forward(attention_in_.forward(attention_norm_.forward(stream)), length);
    add_to(stream, attention_dropout_.forward(attention_out_.forward(mixed), noise));
    const Matrix<Real> hidden = activation_.forward(mlp_in_.forward(mlp_norm_.forward(stream)));
    add_to(stream, mlp_dropout_.forward(mlp_out_.forward(hidden), noise));
  }

  /// Turns the stream's gradient after the block into that before it.
  void backward(Matrix<Real> delta) {
    const Matrix<Real> hidden = mlp_out_.backward(mlp_dropout_.backward(delta));
    add_to(delta, mlp_norm_.backward(mlp_in_.backward(activation_.backward(hidden))));
    const Matrix<Real> mixed = attention_out_.backward(attention_dropout_.backward(delta));
    add_to(delta, attention_norm_.backward(attention_in_.backward(attention_.backward(mixed))));
  }

 private:
  LayerNorm<Real> attention_norm_;
  Linear<Real> attention_in_;
  Attention<Real> attention_;
  Linear<Real> attention_out_;
  Dropout<Real> attention_dropout_;
  LayerNorm<Real> mlp_norm_;
  Linear<Real> mlp_in_;
  SquaredRelu<Real> activation_;
  Linear<Real> mlp_out_;
  Dropout<Real> mlp_dropout_;
};

/// All tokens must be below the shape's `vocabulary`.
template <class Real>
class Model {
 public:
  /// `weights` and `gradients` hold the tensors of `parameters_of(shape)` end to end, and must outlive the model.
  Model(const Shape& shape, std::span<Real> weights, std::span<Real> gradients)
      : Model{shape, [weights, gradients, parameters = parameters_of(shape), index = std::size_t{0}]() mutable {
                const Parameter& parameter = parameters.at(index++);
                const std::size_t columns = parameter.shape.back();
                return Weight<Real>{.values = {&weights[parameter.offset], parameter.size / columns, columns},
                                    .gradient = {&gradients[parameter.offset], parameter.size / columns, columns}};
              }} {}

  /// Returns the mean loss of a token of `windows`, or 0 if there are none.
  double forward(std::span<const Window> windows, Noise noise = {}) {
    inputs_.clear();
    targets_.clear();
    for (const Window window : windows) {
      inputs_.insert(inputs_.end(), window.begin(), window.end() - 1);
      targets_.insert(targets_.end(), window.begin() + 1, window.end());
    }
    if (windows.empty()) return 0;
    predictions_ = logits(windows.front().size() - 1, noise);
    double loss = 0;
    for (std::size_t row = 0; row < targets_.size(); ++row) {
      const Real logit = predictions_[row][targets_[row]];
      loss += static_cast<double>(softmax(predictions_[row]) - logit);
    }
    return loss / static_cast<double>(targets_.size());
  }

  /// Adds the gradient of `scale` times the summed loss of the last `forward`'s tokens. It calls `ready` with each
  /// tensor's number, from the last to the first, as soon as it has finished with both its gradient and its weights.
  void backward(Real scale, const std::function<void(std::size_t)>& ready) {
    std::size_t unfinished = kEmbeddings + (blocks_.size() * Block<Real>::kTensors) + kHeadTensors;
    const auto finish = [&](std::size_t count) {
      for (; count > 0; --count) ready(--unfinished);
    };
    if (targets_.empty()) return finish(unfinished);

    for (std::size_t row = 0; row < targets_.size(); ++row) {
      predictions_[row][targets_[row]] -= 1;
      for (Real& value : predictions_[row]) value *= scale;
    }
    const Matrix<Real> delta = head_norm_.backward(head_.backward(predictions_));
    finish(kHeadTensors);
    for (std::size_t layer = blocks_.size(); layer-- > 0;) {
      blocks_[layer].backward(delta);
      finish(Block<Real>::kTensors);
    }
    for (std::size_t row = 0; row < inputs_.size(); ++row) {
      add_to(tokens_.gradient[inputs_[row]], delta[row]);
      add_to(positions_.gradient[row % length_], delta[row]);
    }
    finish(kEmbeddings);
  }

  /// The probability of each token to follow `text`, which has from one token to a context of them.
  std::span<const Real> predict(std::span<const Token> text) {
    inputs_.assign(text.begin(), text.end());
    targets_.clear();
    const std::span<Real> last = logits(text.size(), {})[text.size() - 1];
    softmax(last);
    return last;
  }

 private:
  static constexpr std::size_t kEmbeddings = 2;
  static constexpr std::size_t kHeadTensors = 4;

  Model(const Shape& shape, const std::function<Weight<Real>()>& next)
      : tokens_{next()},
        positions_{next()},
        blocks_{make_blocks(shape, next)},
        head_norm_{next(), next()},
        head_{next(), next()} {}

  static std::vector<Block<Real>> make_blocks(const Shape& shape, const std::function<Weight<Real>()>& next) {
    std::vector<Block<Real>> blocks;
    while (blocks.size() < shape.layers) blocks.emplace_back(shape.heads, next);
    return blocks;
  }

  Matrix<Real> logits(std::size_t length, Noise noise) {
    length_ = length;
    const Matrix<Real> stream = stream_.zeroes(inputs_.size(), tokens_.values.columns);
    for (std::size_t row = 0; row < inputs_.size(); ++row) {
      add_to(stream[row], tokens_.values[inputs_[row]]);
      add_to(stream[row], positions_.values[row % length]);
    }
    for (Block<Real>& block : blocks_) block.forward(stream, length, noise);
    return head_.forward(head_norm_.forward(stream));
  }

  Weight<Real> tokens_;
  Weight<Real> positions_;
  std::vector<Block<Real>> blocks_;
  LayerNorm<Real> head_norm_;
  Linear<Real> head_;

  std::vector<Token> inputs_;
  std::vector<Token> targets_;
  std::size_t length_ = 0;
  Scratch<Real> stream_;
  Matrix<Real> predictions_;
};

}  // namespace gpt
