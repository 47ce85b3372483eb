// The part of cuBLAS that the example uses. A product is queued like a kernel, and checks its bounds when it runs.
#include <cublas_v2.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "doubles/control.hpp"

/// What a `cublasHandle_t` points to.
struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace lockstep::doubles {
namespace {

/// A column-major argument. `rows` and `columns` count it as it is stored.
struct Stored {
  const float* data;
  std::size_t rows;
  std::size_t columns;
  std::size_t leading;

  [[nodiscard]] std::size_t extent() const { return rows == 0 || columns == 0 ? 0 : ((columns - 1) * leading) + rows; }

  [[nodiscard]] bool overlaps(const Stored& other) const {
    return std::less{}(data, other.data + other.extent()) && std::less{}(other.data, data + extent());
  }

  /// Inside queued work: the matrix or its transpose, without gaps.
  [[nodiscard]] std::vector<float> read(cublasOperation_t operation) const {
    const float* const values = translate(data, extent());
    std::vector<float> dense(rows * columns);
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < rows; ++row) {
        const std::size_t place = operation == CUBLAS_OP_N ? row + (column * rows) : column + (row * columns);
        dense[place] = values[row + (column * leading)];
      }
    }
    return dense;
  }
};

/// How a matrix is stored that is `rows` x `columns` after `operation`.
Stored stored(const float* data, cublasOperation_t operation, int rows, int columns, int leading) {
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return {data, static_cast<std::size_t>(rows), static_cast<std::size_t>(columns), static_cast<std::size_t>(leading)};
}

/// Inside queued work. With a `beta` of zero, what `result` held does not matter, even if it is NaN.
void multiply(float alpha, const std::vector<float>& left, const std::vector<float>& right, float beta,
              const Stored& result) {
  float* const values = translate(const_cast<float*>(result.data), result.extent());
  const std::size_t depth = left.size() / result.rows;
  // cuBLAS may choose its kernel, and so the order of a sum, by alignment up to 256 bytes.
  const auto first =
      static_cast<std::size_t>(8 - std::countr_zero(reinterpret_cast<std::uintptr_t>(result.data) | 256U));
  for (std::size_t column = 0; column < result.columns; ++column) {
    float* const sums = values + (column * result.leading);
    for (std::size_t row = 0; row < result.rows; ++row) sums[row] = beta == 0 ? 0.0F : beta * sums[row];
    for (std::size_t turn = 0; turn < depth; ++turn) {
      const std::size_t step = (first + turn) % depth;
      const float factor = alpha * right[step + (column * depth)];
      const float* const terms = &left[step * result.rows];
      for (std::size_t row = 0; row < result.rows; ++row) sums[row] += terms[row] * factor;
    }
  }
}

void require_own_device(cublasHandle_t handle) {
  int current = 0;
  if (cudaGetDevice(&current) == cudaSuccess && current == handle->device) return;
  broken_rule("a cuBLAS handle is used while the device that it was made on is not current");
}

}  // namespace
}  // namespace lockstep::doubles

using namespace lockstep::doubles;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): cuBLAS's names
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext{.device = device};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  require_own_device(handle);
  static_cast<void>(cudaDeviceSynchronize());  // as the real one does
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                           int k, const float* alpha, const float* a, int lda, const float* b, int ldb,
                           const float* beta, float* c, int ldc) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  require_own_device(handle);
  if (std::min({m, n, k}) < 0 || std::min({lda, ldb, ldc}) < 1 || alpha == nullptr || beta == nullptr) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const Stored left = stored(a, transa, m, k, lda);
  const Stored right = stored(b, transb, k, n, ldb);
  const Stored result = stored(c, CUBLAS_OP_N, m, n, ldc);
  for (const Stored& matrix : {left, right, result}) {
    if (matrix.leading < matrix.rows) return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;
  if (result.overlaps(left) || result.overlaps(right)) broken_rule("the result of cublasSgemm overlaps a factor");

  const cudaError_t status = enqueue(handle->stream, [=, scale = *alpha, kept = *beta] {
    multiply(scale, left.read(transa), right.read(transb), kept, result);
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "no handle, or no GPU";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "a size or a leading dimension is invalid";
    default:
      return "the work could not be queued";
  }
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
