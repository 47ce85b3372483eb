// The body of `kernel_table`, which brings in every kernel.
#pragma once

#include <lockstep/cuda/detail/kernels/launch.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>

namespace lockstep::detail {

KernelTable kernel_table() noexcept { return KernelLauncher::table(); }

}  // namespace lockstep::detail
