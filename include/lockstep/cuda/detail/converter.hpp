// Batching tensors for the converting kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/kernels.hpp>

namespace lockstep::detail {

/// A batch of tensors to scale and cast, which it launches whenever it is full.
class Converter {
 public:
  Converter(const Kernels& kernels, ElementType from, ElementType to, double factor, cudaStream_t stream)
      : kernels_{&kernels}, from_{from}, to_{to}, stream_{stream} {
    work_.factor = factor;
  }

  /// For tensors that are scaled in place, by a factor that an earlier kernel writes.
  Converter(const Kernels& kernels, ElementType type, const double* factor_on_gpu, cudaStream_t stream)
      : Converter{kernels, type, type, 1, stream} {
    work_.factor_on_gpu = factor_on_gpu;
  }

  void add(const void* from, void* to, std::size_t count) {
    work_.batch.add(from, to, count, [this] { launch(); });
  }

  /// Launches what has been added.
  void flush() {
    work_.batch.flush([this] { launch(); });
  }

 private:
  void launch() const { kernels_->convert(from_, to_, work_, stream_); }

  const Kernels* kernels_;
  ElementType from_;
  ElementType to_;
  cudaStream_t stream_;
  Conversion work_;
};

}  // namespace lockstep::detail
