#include "cuda/support/strategies.hpp"

#include <future>
#include <lockstep/cuda.hpp>

#include "support/job.hpp"

namespace lockstep::test {

std::string run_on_gpus(const Place& place, const Options& options, const GpuBody& body) {
  if (place.strategy == "single" || place.strategy == "mirror") {
    return joined(with_strategy<Cuda>(place.strategy, body, options));
  }
  const auto on_replica = [&](GpuReplica replica) { return body(replica); };
  const Cluster cluster{place.addresses, static_cast<int>(place.rank)};
  if (place.strategy == "elastic") return joined(ElasticMirrored<Cuda>{cluster, options}.run(on_replica));

  MultiWorkerMirrored<Cuda> strategy{cluster, options};
  if (!place.without_run) return joined(strategy.run(on_replica));
  return std::async(std::launch::async, [&] { return on_replica(strategy.replica()); }).get();
}

std::string run_served_on_gpu(const Cluster& cluster, const ServerOptions& training,
                              const std::function<std::string(ServerHandle<Cuda>&)>& work) {
  return joined(ParameterServer<Cuda>{cluster, training, {.log = ignore_log}}.run(work));
}

}  // namespace lockstep::test
