// Trains on Fashion-MNIST with the strategy that --distribute names. The loop itself is in train.cpp.
#include <vector>

#include "common/strategies.hpp"
#include "program.hpp"
#include "same_job.hpp"
#include "tfrecords.hpp"
#include "train.hpp"

namespace fashion_mnist {
namespace {

std::vector<Result> train_local_replicas(const Options& options) {
  if (!options.write_tfrecords.empty()) {
    write_tfrecords(load_dataset(options.data), options.write_tfrecords, options.files);
    return {};
  }
  Dataset dataset;
  // An elastic job calls the function again in each new group, which should not wait for a newcomer's data.
  if (options.layout.elastic) prepare(dataset, options);
  return common::run_replicas(options.layout, [&](Replica& replica) {
    options.layout.elastic ? require_same_job(replica, dataset, options) : load_same_job(replica, dataset, options);
    return train(replica, dataset, options);
  });
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  return fashion_mnist::run_program({.name = "fashion_mnist"}, argc, argv, fashion_mnist::train_local_replicas);
}
