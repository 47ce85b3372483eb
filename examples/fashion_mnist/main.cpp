// Trains on Fashion-MNIST with the strategy that --distribute names. The loop itself is in train.cpp.
#include <cstdio>
#include <exception>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <vector>

#include "dataset.hpp"
#include "options.hpp"
#include "report.hpp"
#include "same_job.hpp"
#include "train.hpp"

namespace fashion_mnist {
namespace {

std::vector<Result> train_local_replicas(const Options& options) {
  Dataset dataset;
  const auto load_and_train = [&](Replica& replica) {
    // One copy serves the process. It is loaded inside the run so that a bad file stops the other workers too.
    if (replica.local_rank() == 0) dataset = load_dataset(options.data);
    replica.barrier();
    require_same_job(replica, dataset, options);
    return train(replica, dataset, options);
  };
  return lockstep::with_strategy<lockstep::Cpu>(options.distribute, load_and_train, {.replicas = options.replicas});
}

int fail(const std::exception& error, int status) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  using namespace fashion_mnist;
  try {
    if (const std::optional<Options> options = parse_options(argc, argv)) {
      report(train_local_replicas(*options), options->json);
    }
    return 0;
  } catch (const UsageError& error) {
    return fail(error, 2);
  } catch (const std::exception& error) {
    return fail(error, 1);
  }
}
