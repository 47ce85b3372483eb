// nvcc reads these headers in half the time of <lockstep/cuda.hpp>.
#include <lockstep/cuda/fleet.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <memory>

#include "gpu_strategies.hpp"

namespace gpu_strategies {

using lockstep::Cuda;

std::vector<std::any> run_named(std::string_view name, const lockstep::Options& options, const ReplicaWork& work) {
  return lockstep::with_strategy<Cuda>(name, work, options);
}

std::vector<std::any> run_multi_worker(const lockstep::Cluster& cluster, const lockstep::Options& options,
                                       const ReplicaWork& work) {
  lockstep::MultiWorkerMirrored<Cuda> strategy{cluster, options};
  return strategy.run([&](lockstep::AnyReplica<Cuda> replica) { return work(replica); });
}

std::function<lockstep::AnyReplica<Cuda>()> join_multi_worker(const lockstep::Cluster& cluster,
                                                              const lockstep::Options& options) {
  const auto strategy = std::make_shared<lockstep::MultiWorkerMirrored<Cuda>>(cluster, options);
  return [strategy] { return lockstep::AnyReplica<Cuda>{strategy->replica()}; };
}

std::vector<std::any> run_elastic(const lockstep::Cluster& cluster, const lockstep::Options& options,
                                  const ReplicaWork& work) {
  lockstep::ElasticMirrored<Cuda> strategy{cluster, {}, options};
  return strategy.run([&](lockstep::AnyReplica<Cuda> replica) { return work(replica); });
}

std::vector<std::any> run_served(const lockstep::Cluster& cluster, const lockstep::ServerOptions& training,
                                 const lockstep::Options& options, const std::function<void()>& on_joined,
                                 const ServedWork& work) {
  lockstep::ParameterServer<Cuda> strategy{cluster, training, options};
  on_joined();
  return strategy.run(work);
}

}  // namespace gpu_strategies
