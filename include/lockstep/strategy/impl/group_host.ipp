// The bodies of strategy/detail/group_host.hpp.
#pragma once

#include <lockstep/collectives/endpoint.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <lockstep/strategy/detail/group_host.hpp>

namespace lockstep::detail {

std::shared_ptr<std::byte> GroupHost::allocate_bytes(std::size_t bytes) const {
  return slot_->endpoint->allocate_bytes(bytes);
}

void GroupHost::run(const Request& request) const { slot_->endpoint->execute(request); }

void GroupHost::run(const Request& request, const KernelSet& kernels) const { slot_->endpoint->run(request, kernels); }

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
