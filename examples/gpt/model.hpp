// A GPT: embeddings, pre-norm blocks of attention and an MLP, and a softmax over the vocabulary. It knows nothing of
// replicas.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "layers.hpp"
#include "parameters.hpp"
#include "units.hpp"

namespace gpt {

/// Where a unit's tensors lie, end to end. A forward pass needs no gradients.
template <class Real>
struct UnitMemory {
  std::span<const Real> weights;
  std::span<Real> gradients{};
};

/// All tokens must be below the shape's `vocabulary`.
template <class Real>
class Model {
 public:
  /// A pass calls this just before it works on a unit, which it numbers as `units_of` does. GPT-2's head also uses the
  /// embeddings, so there it asks for unit 0 first, and needs both at once. It asks without windows too.
  using MemoryOf = std::function<UnitMemory<Real>(std::size_t unit)>;

  Model(const Shape& shape, MemoryOf memory_of)
      : is_gpt2_{shape.architecture == Architecture::gpt2},
        parameters_{parameters_of(shape)},
        units_{units_of(parameters_)},
        memory_of_{std::move(memory_of)},
        blocks_(shape.layers, Block<Real>{shape}) {}

  /// `weights` and `gradients` hold the tensors of `parameters_of(shape)` end to end, and must outlive the model.
  Model(const Shape& shape, std::span<Real> weights, std::span<Real> gradients)
      : Model{shape, [weights, gradients, units = units_of(parameters_of(shape))](std::size_t number) {
                const Unit& unit = units[number];
                return UnitMemory<Real>{weights.subspan(unit.offset, unit.size),
                                        gradients.subspan(unit.offset, unit.size)};
              }} {}

  /// Returns the mean loss of a token of `windows`, or 0 if there are none.
  double forward(std::span<const Window> windows, Noise noise = {}) {
    inputs_.clear();
    targets_.clear();
    for (const Window window : windows) {
      inputs_.insert(inputs_.end(), window.begin(), window.end() - 1);
      targets_.insert(targets_.end(), window.begin() + 1, window.end());
    }
    if (windows.empty()) {
      for (std::size_t unit = 0; unit < units_.size(); ++unit) pass_over(unit);
      return 0;
    }
    predictions_ = logits(windows.front().size() - 1, noise);
    double loss = 0;
    for (std::size_t row = 0; row < targets_.size(); ++row) {
      const Real logit = predictions_[row][targets_[row]];
      loss += static_cast<double>(to_probabilities(predictions_[row]) - logit);
    }
    return loss / static_cast<double>(targets_.size());
  }

  /// Adds the gradient of `scale` times the summed loss of the last `forward`'s tokens. It calls `ready` with each
  /// tensor's number, from the last to the first, as soon as it has finished with both its gradient and its weights.
  void backward(Real scale, const std::function<void(std::size_t)>& ready) {
    for (std::size_t row = 0; row < targets_.size(); ++row) {
      predictions_[row][targets_[row]] -= 1;
      for (Real& value : predictions_[row]) value *= scale;
    }
    Matrix<Real> delta = predictions_;
    for (std::size_t unit = units_.size(); unit-- > 0;) {
      if (targets_.empty()) {
        pass_over(unit);
      } else {
        delta = backward_through(unit, delta);
      }
      for (std::size_t tensor = units_[unit].tensors; tensor-- > 0;) ready(units_[unit].first_tensor + tensor);
    }
  }

  /// The probability of each token to follow `text`, which has from one token to a context of them.
  std::span<const Real> predict(std::span<const Token> text) {
    inputs_.assign(text.begin(), text.end());
    targets_.clear();
    const std::span<Real> last = logits(text.size(), {})[text.size() - 1];
    to_probabilities(last);
    return last;
  }

 private:
  Matrix<Real> logits(std::size_t length, Noise noise) {
    const Matrix<Real> stream = embeddings_.forward(layers_of(0), inputs_, length);
    for (std::size_t unit = 1; Block<Real> & block : blocks_) block.forward(layers_of(unit++), stream, length, noise);
    return head_.forward(head_layers(), stream);
  }

  Matrix<Real> backward_through(std::size_t unit, Matrix<Real> delta) {
    if (unit > blocks_.size()) return head_.backward(head_layers(), delta);
    if (unit > 0) {
      blocks_[unit - 1].backward(layers_of(unit), delta);
    } else {
      embeddings_.backward(layers_of(0), delta);
    }
    return delta;
  }

  /// Where the weights are sharded, all replicas must ask for them alike.
  void pass_over(std::size_t unit) const { static_cast<void>(unit > blocks_.size() ? head_layers() : layers_of(unit)); }

  /// A sum in floats would drop most of GPT-2's 50,257 terms, each too small to change it.
  Real to_probabilities(std::span<Real> row) { return is_gpt2_ ? softmax<Real, double>(row) : softmax(row); }

  [[nodiscard]] Layers<Real> layers_of(std::size_t number) const {
    const Unit& unit = units_[number];
    const UnitMemory<Real> memory = memory_of_(number);
    // A `Matrix` has no read-only form, but no layer writes to its weights.
    const std::span<Real> values{const_cast<Real*>(memory.weights.data()), memory.weights.size()};
    Layers<Real> layers;
    for (const Parameter& parameter : std::span{parameters_}.subspan(unit.first_tensor, unit.tensors)) {
      const auto matrix_in = [&](std::span<Real> all) {
        const std::size_t columns = parameter.shape.back();
        return all.empty() ? Matrix<Real>{}
                           : Matrix<Real>{&all[parameter.offset - unit.offset], parameter.size / columns, columns};
      };
      const Weight<Real> weight{.values = matrix_in(values), .gradient = matrix_in(memory.gradients)};
      if (parameter.role == Role::bias) {
        layers.back().bias = weight;
      } else {
        layers.push_back({.weight = weight});
      }
    }
    return layers;
  }

  [[nodiscard]] Layers<Real> head_layers() const {
    if (!is_gpt2_) return layers_of(units_.size() - 1);
    const LayerWeights<Real> tied = layers_of(0)[Embeddings<Real>::kTokens];
    return {layers_of(units_.size() - 1).front(), tied};
  }

  bool is_gpt2_;
  std::vector<Parameter> parameters_;
  std::vector<Unit> units_;
  MemoryOf memory_of_;

  Embeddings<Real> embeddings_;
  std::vector<Block<Real>> blocks_;
  Head<Real> head_;

  std::vector<Token> inputs_;
  std::vector<Token> targets_;
  Matrix<Real> predictions_;
};

}  // namespace gpt
