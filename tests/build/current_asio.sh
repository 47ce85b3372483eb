#!/usr/bin/env bash
# The tests of all that has sockets, on conda-forge's Asio in place of the system's. ASIO_PREFIX names another.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh
require_packages "${build_packages[@]}"

prefix=${ASIO_PREFIX:-$PWD/build/conda-asio}
[[ -n ${ASIO_PREFIX:-} ]] || require_conda_packages "$prefix" asio
grep 'define ASIO_VERSION' "$prefix/include/asio/version.hpp"
cmake --preset default -B build/asio "-DLOCKSTEP_ASIO_INCLUDE_DIR=$prefix/include" -DLOCKSTEP_WARNINGS_AS_ERRORS=ON \
  -DLOCKSTEP_BUILD_BENCH=OFF -DCMAKE_CUDA_FLAGS=-O0
targets=(net_test strategy_test train_test roles_test)
if grep -q '^build single_file_trainer:' build/asio/build.ninja; then targets+=(single_file_trainer); fi # by nvcc
cmake --build build/asio --parallel "$(nproc)" --target "${targets[@]}"
ctest --test-dir build/asio --output-on-failure --timeout 600 --parallel 2 --tests-regex '^(net|strategy|train|roles)$'
