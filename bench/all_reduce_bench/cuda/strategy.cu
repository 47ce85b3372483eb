// The one file that makes a strategy on GPUs, and so compiles the kernels.
#include <lockstep/cuda/fleet.hpp>
#include <lockstep/strategy/with_strategy.hpp>

#include "all_reduce_bench/cuda/run.hpp"
#include "all_reduce_bench/gpus.hpp"

namespace bench {

int run_on_gpus(const Flags& flags) {
  const auto on_replica = [&](GpuReplica& replica) {
    return run_gpu_replica(replica, flags, lockstep::detail::Launcher::table());
  };
  return lockstep::with_strategy<lockstep::Cuda>(flags.distribute, on_replica, flags.options).front();
}

}  // namespace bench
