// The strategies on `Cuda`, for functions that return text.
#pragma once

#include <cstddef>
#include <functional>
#include <lockstep/core/options.hpp>
#include <lockstep/cuda/device.hpp>
#include <string>
#include <vector>

namespace lockstep {
class Cluster;
struct ServerOptions;
template <Device D>
class ServerHandle;
}  // namespace lockstep

namespace lockstep::test {

using GpuReplica = AnyReplica<Cuda>;
using GpuBody = std::function<std::string(GpuReplica&)>;

/// Where one worker is.
struct Place {
  std::string strategy;  ///< "single", "mirror", "multi" or "elastic".
  std::vector<std::string> addresses{};
  std::size_t rank = 0;
  bool without_run = false;  ///< For "multi": through `strategy.replica()`, on a thread that did not make the strategy.
};

/// Runs `body` in this process. Returns its replicas' results, a line each.
[[nodiscard]] std::string run_on_gpus(const Place& place, const Options& options, const GpuBody& body);

/// Runs that task of a parameter-server job in this process. Returns a worker's result.
[[nodiscard]] std::string run_served_on_gpu(const Cluster& cluster, const ServerOptions& training,
                                            const std::function<std::string(ServerHandle<Cuda>&)>& work);

}  // namespace lockstep::test
