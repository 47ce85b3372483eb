#!/usr/bin/env bash
# Builds, runs and lints what needs LibTorch, in build/libtorch. LIBTORCH_PREFIX names an installed one; without it,
# conda-forge's is put into build/torch.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh
require_packages "${build_packages[@]}" dataset-fashion-mnist python3 git iproute2 clang-tidy-22

prefix=${LIBTORCH_PREFIX:-$PWD/build/torch}
[[ -n ${LIBTORCH_PREFIX:-} ]] || require_conda_packages "$prefix" pytorch-cpu
cmake --preset default -B build/libtorch "-DLOCKSTEP_LIBTORCH=$prefix" -DLOCKSTEP_USE_NVCC=OFF \
  -DLOCKSTEP_BUILD_BENCH=ON -DLOCKSTEP_WARNINGS_AS_ERRORS=ON
cmake --build build/libtorch --parallel "$(nproc)" --target libtorch_test fashion_mnist_torch ddp_bench_worker \
  lockstep-run
ctest --test-dir build/libtorch --output-on-failure --timeout 600 --tests-regex '^(libtorch\..*|docs)$'
.ci/tidy build/libtorch 'torch|ddp_bench'
