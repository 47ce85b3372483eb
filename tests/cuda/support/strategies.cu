#include <future>
#include <lockstep/cuda/fleet.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/mirrored.hpp>

#include "cuda/support/strategies.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

template <Strategy S>
std::string drive(S&& strategy, const Place& place, const GpuBody& body) {
  const auto erased = [&](GpuReplica replica) { return body(replica); };
  if (!place.without_run) return joined(strategy.run(erased));
  return std::async(std::launch::async, [&] { return erased(strategy.replica()); }).get();
}

}  // namespace

std::string run_on_gpus(const Place& place, const Options& options, const GpuBody& body) {
  if (place.strategy == "single") return drive(OneDevice<Cuda>{options}, place, body);
  if (place.strategy == "mirror") return drive(Mirrored<Cuda>{options}, place, body);
  const Cluster cluster{place.addresses, static_cast<int>(place.rank)};
  if (place.strategy == "elastic")
    return joined(ElasticMirrored<Cuda>{cluster, {}, options}.run([&](GpuReplica replica) { return body(replica); }));
  return drive(MultiWorkerMirrored<Cuda>{cluster, options}, place, body);
}

std::string run_served_on_gpu(const Cluster& cluster, const ServerOptions& training,
                              const std::function<std::string(ServerHandle<Cuda>&)>& work) {
  return joined(ParameterServer<Cuda>{cluster, training, {.log = ignore_log}}.run(work));
}

}  // namespace lockstep::test
