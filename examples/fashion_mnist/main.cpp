// Trains on Fashion-MNIST with the strategy that --distribute names. The loop itself is in train.cpp, and for
// parameter servers in roles.cpp.
#include <lockstep/strategy/with_strategy.hpp>
#include <vector>

#include "program.hpp"
#include "roles.hpp"
#include "same_job.hpp"
#include "tasks.hpp"
#include "train.hpp"

namespace fashion_mnist {
namespace {

std::vector<Result> train_mirrored(Dataset& dataset, const Options& options) {
  const auto on_replica = [&](Replica& replica) {
    begin_job(replica, dataset, options);
    return train(replica, dataset, options);
  };
  return lockstep::with_strategy<lockstep::Cpu>(common::strategy_name(options.layout), on_replica,
                                                {.replicas = options.layout.replicas});
}

std::vector<Result> run_on_cpus(const Options& options) {
  return run_task(options, {.mirrored = train_mirrored, .served = train_with_servers});
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  return fashion_mnist::run_program({.name = "fashion_mnist"}, argc, argv, fashion_mnist::run_on_cpus);
}
