// Room for the blocks that Eigen packs for a product, which it would otherwise take from the heap every time.
#define EIGEN_STACK_ALLOCATION_LIMIT (1024 * 1024)
// Eigen's way for tiny products rounds by the alignment of the memory, which differs from run to run.
#define EIGEN_GEMM_TO_COEFFBASED_THRESHOLD 0

#include <Eigen/Core>

#include "matrix.hpp"

namespace gpt {
namespace {

template <class Real>
auto mapped(Matrix<Real> matrix) {
  using Rows = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<Rows, Eigen::Unaligned, Eigen::OuterStride<>>{
      matrix.data, static_cast<Eigen::Index>(matrix.rows), static_cast<Eigen::Index>(matrix.columns),
      Eigen::OuterStride<>{static_cast<Eigen::Index>(matrix.stride)}};
}

}  // namespace

template <class Real>
void add_product(Matrix<Real> sum, Matrix<Real> left, Matrix<Real> right, Transposed transposed) {
  if (transposed == Transposed::left) {
    mapped(sum).noalias() += mapped(left).transpose() * mapped(right);
  } else if (transposed == Transposed::right) {
    mapped(sum).noalias() += mapped(left) * mapped(right).transpose();
  } else {
    mapped(sum).noalias() += mapped(left) * mapped(right);
  }
}

template void add_product(Matrix<float>, Matrix<float>, Matrix<float>, Transposed);

}  // namespace gpt
