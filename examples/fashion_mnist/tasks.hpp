// What this process is to do, by its flags and its role in the cluster.
#pragma once

#include <vector>

#include "dataset.hpp"
#include "options.hpp"
#include "report.hpp"

namespace lockstep {
class Cluster;
}

namespace fashion_mnist {

/// The tasks that depend on the device. Each returns a result for each replica of this process.
struct Trainers {
  /// Its replicas pass `dataset` to `begin_job`.
  std::vector<Result> (*mirrored)(Dataset& dataset, const Options& options);
  /// For the workers and the ps tasks of `--distribute ps`.
  std::vector<Result> (*served)(const lockstep::Cluster& cluster, const Options& options);
};

/// Runs one of `trainers`, or else writes TFRecord files or follows checkpoints, and then has no result.
[[nodiscard]] std::vector<Result> run_task(const Options& options, const Trainers& trainers);

}  // namespace fashion_mnist
