#include "tasks.hpp"

#include <lockstep/cluster/cluster.hpp>

#include "roles.hpp"
#include "same_job.hpp"
#include "tfrecords.hpp"

namespace fashion_mnist {
namespace {

lockstep::Cluster cluster_of(const Options& options) {
  const ServerFlags& flags = options.servers;
  if (!flags.job_name.empty())
    return lockstep::Cluster::from_flags(flags.ps_hosts, flags.worker_hosts, flags.job_name, flags.task_id);
  return common::joins_cluster(options.layout) ? lockstep::Cluster::from_env() : lockstep::Cluster{};
}

}  // namespace

std::vector<Result> run_task(const Options& options, const Trainers& trainers) {
  if (!options.write_tfrecords.empty()) {
    write_tfrecords(load_dataset(options.data), options.write_tfrecords, options.files);
    return {};
  }
  const lockstep::Cluster cluster = cluster_of(options);
  if (cluster.role() == lockstep::Role::evaluator) {
    evaluate_checkpoints(cluster, options);
    return {};
  }
  if (options.layout.distribute == "ps") return trainers.served(cluster, options);

  Dataset dataset;
  // An elastic job calls its function again in each new group, which should not wait for a newcomer's data.
  if (options.layout.elastic && cluster.role() == lockstep::Role::worker) prepare(dataset, options);
  return trainers.mirrored(dataset, options);
}

}  // namespace fashion_mnist
