// Causal multi-head attention, with the conventions of layers.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "layers.hpp"
#include "matrix.hpp"

namespace gpt {

template <class Real>
class Attention {
 public:
  explicit Attention(std::size_t heads) : heads_{heads} {}

  /// A row of `input` is a token's query, key and value. Every `length` rows are one sequence.
  Matrix<Real> forward(Matrix<Real> input, std::size_t length) {
    input_ = input;
    length_ = length;
    shares_.zeroes(input.rows * heads_, length);
    const Matrix<Real> output = output_.zeroes(input.rows, input.columns / 3);
    for (std::size_t head = 0; head < head_count(); ++head) {
      const Matrix<Real> shares = shares_of(head);
      add_product(shares, part(input, head, kQueries), part(input, head, kKeys), Transposed::right);
      for (std::size_t row = 0; row < length; ++row) {
        softmax(shares[row].first(row + 1), scale());
        std::ranges::fill(shares[row].subspan(row + 1), Real{0});  // no token sees a later one
      }
      add_product(part(output, head), shares, part(input, head, kValues));
    }
    return output;
  }

  Matrix<Real> backward(Matrix<Real> delta) {
    const Matrix<Real> earlier = earlier_.zeroes_like(input_);
    for (std::size_t head = 0; head < head_count(); ++head) {
      const Matrix<Real> shares = shares_of(head);
      const Matrix<Real> scores = score_deltas_.zeroes_like(shares);
      add_product(part(earlier, head, kValues), shares, part(delta, head), Transposed::left);
      add_product(scores, part(delta, head), part(input_, head, kValues), Transposed::right);
      for (std::size_t row = 0; row < length_; ++row) back_through_softmax(shares[row], scores[row]);
      add_product(part(earlier, head, kQueries), scores, part(input_, head, kKeys));
      add_product(part(earlier, head, kKeys), scores, part(input_, head, kQueries), Transposed::left);
    }
    return earlier;
  }

 private:
  static constexpr std::size_t kQueries = 0;
  static constexpr std::size_t kKeys = 1;
  static constexpr std::size_t kValues = 2;

  /// Heads are numbered through all sequences.
  [[nodiscard]] std::size_t head_count() const { return input_.rows / length_ * heads_; }
  [[nodiscard]] std::size_t head_width() const { return input_.columns / 3 / heads_; }
  [[nodiscard]] Real scale() const { return 1 / std::sqrt(static_cast<Real>(head_width())); }

  [[nodiscard]] Matrix<Real> part(Matrix<Real> all, std::size_t head, std::size_t third = 0) const {
    return all.block(head / heads_ * length_, ((third * heads_) + (head % heads_)) * head_width(), length_,
                     head_width());
  }
  [[nodiscard]] Matrix<Real> shares_of(std::size_t head) const {
    return shares_.matrix().block(head * length_, 0, length_, length_);
  }

  void back_through_softmax(std::span<Real> shares, std::span<Real> delta) const {
    const Real factor = scale();
    Real mean = 0;
    for (std::size_t index = 0; index < delta.size(); ++index) mean += shares[index] * delta[index];
    for (std::size_t index = 0; index < delta.size(); ++index)
      delta[index] = factor * shares[index] * (delta[index] - mean);
  }

  std::size_t heads_;
  std::size_t length_ = 0;
  Matrix<Real> input_;
  Scratch<Real> shares_;
  Scratch<Real> output_;
  Scratch<Real> score_deltas_;
  Scratch<Real> earlier_;
};

}  // namespace gpt
