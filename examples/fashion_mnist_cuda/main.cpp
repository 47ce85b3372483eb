// Trains on Fashion-MNIST on GPUs. The loop itself is in gpu_train.cpp, and for parameter servers in gpu_worker.cpp.
#include <lockstep/cuda.hpp>
#include <vector>

#include "common/preemption.hpp"
#include "gpu_train.hpp"
#include "gpu_worker.hpp"
#include "program.hpp"
#include "roles.hpp"
#include "same_job.hpp"
#include "tasks.hpp"

namespace fashion_mnist::gpu {
namespace {

lockstep::Options placement_of(const common::Layout& layout) {
  return {.replicas = layout.replicas, .devices = layout.devices};
}

std::vector<Result> train_mirrored(Dataset& dataset, const Options& options) {
  const auto on_replica = [&](Replica& replica) {
    begin_job(replica, dataset, options);
    return train(replica, dataset, options);
  };
  const common::Layout& layout = options.layout;
  return lockstep::with_strategy<lockstep::Cuda>(layout.elastic ? "elastic" : layout.distribute, on_replica,
                                                 placement_of(layout));
}

std::vector<Result> train_served(const lockstep::Cluster& cluster, const Options& options) {
  lockstep::ParameterServer<lockstep::Cuda> strategy{cluster, describe_training(cluster, options),
                                                     placement_of(options.layout)};
  common::watch_for_preemption(options.checkpoint);
  return strategy.run([&](lockstep::ServerHandle<lockstep::Cuda>& servers) { return work(servers, options); });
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
