#!/usr/bin/env bash
# Reads what nvcc makes of the library's kernels: none uses local memory, and each moves 16 bytes at a time.
# Usage: kernel_code_test.sh NVCC HOST_COMPILER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
include=$root/include
cd "$scratch"

# The macros are those of PyTorch's builds, which take the 16-bit types' operators away.
"$1" -ccbin "$2" -std=c++20 -I"$include" -x cu -fatbin --keep -Xptxas -v \
  -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 \
  -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__ \
  "$include/lockstep/cuda/detail/kernels/launch.hpp" 2>report

kernels=$(cat ./*.ptx | grep -c '\.entry ')
clean=$(grep -c ' 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads' report)
wide=$(awk '/\.entry / { kernel = FILENAME $0 }
            /ld\.global[.a-z]*\.(v4\.[a-z]32|v2\.[a-z]64)/ { loads[kernel] }
            /st\.global[.a-z]*\.(v4\.[a-z]32|v2\.[a-z]64)/ { stores[kernel] }
            END { for (kernel in loads) count += kernel in stores; print count + 0 }' ./*.ptx)
echo "Of $kernels kernels for sm_80 and sm_90, $clean use no local memory, and $wide load and store 16 bytes."
((kernels > 0 && clean == kernels && wide == kernels)) || fail "$(<report)"

# The generator is for users' kernels, which get no special flag.
cat >random.cu <<'SOURCE'
#include <lockstep/train/philox.hpp>
__global__ void draw(lockstep::Philox random, unsigned step, float* values) {
  random.discard(threadIdx.x);
  values[threadIdx.x] = random.uniform() + lockstep::Philox{random(), step, blockIdx.x}.uniform();
}
SOURCE
"$1" -ccbin "$2" -std=c++20 -I"$include" -Werror all-warnings -cubin -arch=sm_80 -Xptxas -v random.cu 2>report ||
  fail "$(<report)"
grep " 0 bytes stack frame" report
