// The bodies of cuda/detail/device_kind.hpp.
#pragma once

#include <lockstep/cuda/detail/device_kind.hpp>
#include <lockstep/cuda/detail/device_set.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <memory>

namespace lockstep::detail {

void require_cuda_devices(const Settings& settings) { CudaDeviceSet::require(settings); }

std::unique_ptr<DeviceSet> make_cuda_devices(const WorkerContext& worker, int /*replicas*/) {
  return std::make_unique<CudaDeviceSet>(worker, kernel_table());
}

}  // namespace lockstep::detail
