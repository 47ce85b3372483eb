#include "cuda/support/strategies.hpp"

#include <any>
#include <future>
#include <lockstep/cluster/cluster.hpp>

#include "gpu_strategies.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

std::string joined_results(const std::vector<std::any>& results) {
  return joined(gpu_strategies::results_as<std::string>(results));
}

}  // namespace

std::string run_on_gpus(const Place& place, const Options& options, const GpuBody& body) {
  if (place.strategy == "single" || place.strategy == "mirror") {
    return joined_results(gpu_strategies::run_named(place.strategy, options, body));
  }
  const Cluster cluster{place.addresses, static_cast<int>(place.rank)};
  if (place.strategy == "elastic") return joined_results(gpu_strategies::run_elastic(cluster, options, body));
  if (!place.without_run) return joined_results(gpu_strategies::run_multi_worker(cluster, options, body));

  const auto lone_replica = gpu_strategies::join_multi_worker(cluster, options);
  const auto use_replica = [&] {
    GpuReplica replica = lone_replica();
    return body(replica);
  };
  return std::async(std::launch::async, use_replica).get();
}

std::string run_served_on_gpu(const Cluster& cluster, const ServerOptions& training,
                              const std::function<std::string(ServerHandle<Cuda>&)>& work) {
  return joined_results(gpu_strategies::run_served(cluster, training, {.log = ignore_log}, [] {}, work));
}

}  // namespace lockstep::test
