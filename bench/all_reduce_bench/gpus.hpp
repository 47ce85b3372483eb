// `--device cuda`. A program links one definition: that of cuda/run.cpp, or that of without_cuda.cpp.
#pragma once

#include "all_reduce_bench/flags.hpp"

namespace bench {

/// Measures, prints the results, and returns the exit status.
[[nodiscard]] int run_on_gpus(const Flags& flags);

}  // namespace bench
