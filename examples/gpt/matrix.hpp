// Views of row-major matrices, and their product.
#pragma once

#include <cstddef>
#include <span>

namespace gpt {

/// It owns nothing. Activations have a row for each token.
template <class Real>
struct Matrix {
  Real* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = columns;  ///< From one row to the next.

  [[nodiscard]] std::span<Real> operator[](std::size_t row) const { return {data + (row * stride), columns}; }

  [[nodiscard]] Matrix block(std::size_t row, std::size_t column, std::size_t height, std::size_t width) const {
    return {data + (row * stride) + column, height, width, stride};
  }
};

/// Which factor of a product is transposed.
enum class Transposed { neither, left, right };

/// `sum += left * right`. products.cpp has it for `float`; the model is a template so that a test can run it in
/// `double`.
template <class Real>
void add_product(Matrix<Real> sum, Matrix<Real> left, Matrix<Real> right, Transposed transposed = Transposed::neither);

}  // namespace gpt
