// Trains on Fashion-MNIST with the strategy that --distribute names. The loop itself is in train.cpp, and for
// parameter servers in roles.cpp.
#include <vector>

#include "common/strategies.hpp"
#include "program.hpp"
#include "roles.hpp"
#include "same_job.hpp"
#include "tfrecords.hpp"
#include "train.hpp"

namespace fashion_mnist {
namespace {

lockstep::Cluster cluster_of(const Options& options) {
  const ServerFlags& flags = options.servers;
  if (!flags.job_name.empty())
    return lockstep::Cluster::from_flags(flags.ps_hosts, flags.worker_hosts, flags.job_name, flags.task_id);
  return common::joins_cluster(options.layout) ? lockstep::Cluster::from_env() : lockstep::Cluster{};
}

std::vector<Result> train_local_replicas(const Options& options) {
  if (!options.write_tfrecords.empty()) {
    write_tfrecords(load_dataset(options.data), options.write_tfrecords, options.files);
    return {};
  }
  const lockstep::Cluster cluster = cluster_of(options);
  if (cluster.role() == lockstep::Role::evaluator) {
    evaluate_checkpoints(cluster, options);
    return {};
  }
  if (options.layout.distribute == "ps") return train_with_servers(cluster, options);

  Dataset dataset;
  // An elastic job calls the function again in each new group, which should not wait for a newcomer's data.
  if (options.layout.elastic && cluster.role() == lockstep::Role::worker) prepare(dataset, options);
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
