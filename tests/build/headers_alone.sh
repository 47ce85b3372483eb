#!/usr/bin/env bash
# Each header compiles when it is the only one included. Usage: headers_alone.sh COMPILER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$root/include"

compile_each() {
  xargs -0 -P "$(nproc)" -I{} "$compiler" -std=c++20 -fsyntax-only -Wall -Wextra -Werror "$@" -I. -include {} -x c++ /dev/null
}

compiler=$1
find lockstep -name '*.hpp' -not -path 'lockstep/cuda*' -not -path 'lockstep/interop/*' -print0 | compile_each
read -ra mpi_flags <<<"$(pkg-config --cflags ompi-c)"
find lockstep -path 'lockstep/interop/mpi*.hpp' -print0 | compile_each -DOMPI_SKIP_MPICXX "${mpi_flags[@]}"
if nvcc=$(command -v nvcc); then
  # The doubles stand in for the one header that only nvcc can read.
  find lockstep -path 'lockstep/cuda*.hpp' -not -name gpu_thread.hpp -print0 |
    compile_each -isystem "$(dirname "$(realpath "$nvcc")")/../include" -I../tests/cuda/doubles/shadow -I../tests/cuda \
      -include ../tests/cuda/doubles/kernel_shim.hpp
else
  note_skip "the CUDA headers need the toolkit"
fi
