// A worker of --distribute ps, on a GPU.
#pragma once

#include <lockstep/cuda/device.hpp>
#include <lockstep/roles/server_handle.hpp>

#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist::gpu {

/// Computes the gradients of the batches that it is dealt, and then tests the job's weights.
[[nodiscard]] Result work(lockstep::ServerHandle<lockstep::Cuda>& servers, const Options& options);

}  // namespace fashion_mnist::gpu
