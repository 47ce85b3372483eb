// Trains on Fashion-MNIST on GPUs. The loop itself is in gpu_train.cpp, and for parameter servers in gpu_worker.cpp.
#include <lockstep/cluster/cluster.hpp>
#include <vector>

#include "common/preemption.hpp"
#include "gpu_strategies.hpp"
#include "gpu_train.hpp"
#include "gpu_worker.hpp"
#include "program.hpp"
#include "roles.hpp"
#include "same_job.hpp"
#include "tasks.hpp"

namespace fashion_mnist::gpu {
namespace {

using gpu_strategies::results_as;

lockstep::Options placement_of(const common::Layout& layout) {
  return {.replicas = layout.replicas, .devices = layout.devices};
}

std::vector<Result> train_mirrored(Dataset& dataset, const Options& options) {
  const auto on_replica = [&](Replica& replica) {
    begin_job(replica, dataset, options);
    return train(replica, dataset, options);
  };
  const common::Layout& layout = options.layout;
  if (layout.elastic) {
    return results_as<Result>(
        gpu_strategies::run_elastic(lockstep::Cluster::from_env(), placement_of(layout), on_replica));
  }
  return results_as<Result>(gpu_strategies::run_named(layout.distribute, placement_of(layout), on_replica));
}

std::vector<Result> train_served(const lockstep::Cluster& cluster, const Options& options) {
  const auto on_joined = [&] { common::watch_for_preemption(options.checkpoint); };
  const auto on_worker = [&](lockstep::ServerHandle<lockstep::Cuda>& servers) { return work(servers, options); };
  return results_as<Result>(gpu_strategies::run_served(cluster, describe_training(cluster, options),
                                                       placement_of(options.layout), on_joined, on_worker));
}

std::vector<Result> run_on_gpus(const Options& options) {
  return run_task(options, {.mirrored = train_mirrored, .served = train_served});
}

}  // namespace
}  // namespace fashion_mnist::gpu

int main(int argc, char** argv) {
  return fashion_mnist::run_program({.name = "fashion_mnist_cuda", .uses_gpus = true}, argc, argv,
                                    fashion_mnist::gpu::run_on_gpus);
}
