// Any number of tensors through the converting kernel, in as few launches as hold them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/kernels/work.hpp>

namespace lockstep::detail {

class Converter {
 public:
  Converter(const KernelTable& kernels, ElementType from, ElementType to, double factor, cudaStream_t stream)
      : kernels_{&kernels}, from_{from}, to_{to}, stream_{stream} {
    work_.factor = factor;
  }

  void add(const void* from, void* to, std::size_t count) {
    if (count == 0) return;
    if (work_.tensor_count == Conversion::kMostTensors) flush();
    work_.tensors[work_.tensor_count++] = {.from = from, .to = to, .count = count, .first_tile = work_.tiles};
    work_.tiles += divide_up(count, Conversion::kTile);
  }

  /// Launches what has been added.
  void flush() {
    if (work_.tensor_count == 0) return;
    kernels_->convert(from_, to_, work_, stream_);
    work_.tensor_count = 0;
    work_.tiles = 0;
  }

 private:
  const KernelTable* kernels_;
  ElementType from_;
  ElementType to_;
  cudaStream_t stream_;
  Conversion work_;
};

}  // namespace lockstep::detail
