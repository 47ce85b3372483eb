// A replica on a GPU, under any strategy. That GPU is current on the replica's thread.
#pragma once

#include <lockstep/core/any_replica.hpp>
#include <lockstep/cuda/device.hpp>

namespace fashion_mnist::gpu {

using Replica = lockstep::AnyReplica<lockstep::Cuda>;

}  // namespace fashion_mnist::gpu
