// What a strategy needs to make `Cuda` devices.
#pragma once

#include <concepts>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/cuda/device.hpp>
#include <memory>

namespace lockstep::detail {

LOCKSTEP_DECL void require_cuda_devices(const Settings& settings);
[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<DeviceSet> make_cuda_devices(const WorkerContext& worker, int replicas);

template <std::same_as<Cuda> D>
const DeviceKind OwnDeviceSet<D>::kind{&count_cuda_devices, &require_cuda_devices, &make_cuda_devices};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cuda/impl/device_kind.ipp>
#include <lockstep/cuda/impl/kernels.ipp>
#endif
