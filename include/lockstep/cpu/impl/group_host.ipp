// The kernels that cpu/detail/group_host.hpp passes on.
#pragma once

#include <lockstep/cpu/detail/group_host.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>

namespace lockstep::detail {

#ifdef LOCKSTEP_SEPARATE_COMPILATION
template const KernelSet& best_kernels<float>();
template const KernelSet& best_kernels<double>();
template const KernelSet& best_kernels<fp16>();
template const KernelSet& best_kernels<bf16>();
template const KernelSet& best_kernels<std::int8_t>();
template const KernelSet& best_kernels<std::uint8_t>();
template const KernelSet& best_kernels<std::int32_t>();
template const KernelSet& best_kernels<std::uint32_t>();
template const KernelSet& best_kernels<std::int64_t>();
template const KernelSet& best_kernels<std::uint64_t>();
#endif

}  // namespace lockstep::detail
