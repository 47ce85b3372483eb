// Trains on Fashion-MNIST on GPUs. The loop itself is in gpu_train.cpp: making a strategy compiles lockstep's kernels,
// and takes nvcc, but using a replica does not. nvcc reads these two headers in half the time of <lockstep/cuda.hpp>.
#include <lockstep/cuda/fleet.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <vector>

#include "gpu_train.hpp"
#include "program.hpp"
#include "same_job.hpp"

namespace fashion_mnist::gpu {
namespace {

std::vector<Result> train_local_replicas(const Options& options) {
  Dataset dataset;
  const auto load_and_train = [&](Replica& replica) {
    load_same_job(replica, dataset, options);
    return train(replica, dataset, options);
  };
  return lockstep::with_strategy<lockstep::Cuda>(
      options.layout.distribute, load_and_train,
      {.replicas = options.layout.replicas, .devices = options.layout.devices});
}

}  // namespace
}  // namespace fashion_mnist::gpu

int main(int argc, char** argv) {
  return fashion_mnist::run_program({.name = "fashion_mnist_cuda", .uses_gpus = true}, argc, argv,
                                    fashion_mnist::gpu::train_local_replicas);
}
