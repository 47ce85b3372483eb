// CUDA's 16-bit floats as elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <lockstep/core/element.hpp>
#include <lockstep/core/float16.hpp>

namespace lockstep {

/// `__half` is reduced as `fp16`.
template <>
struct ElementOf<__half> {
  using type = fp16;  ///< It has the same bits.
};

/// `__nv_bfloat16` is reduced as `bf16`.
template <>
struct ElementOf<__nv_bfloat16> {
  using type = bf16;  ///< It has the same bits.
};

}  // namespace lockstep
