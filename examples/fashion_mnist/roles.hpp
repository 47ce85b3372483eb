// The tasks that are no mirrored replicas.
#pragma once

#include <lockstep/cluster/cluster.hpp>
#include <vector>

#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist {

/// For the workers and the ps tasks of `--distribute ps`. A ps task has no result.
[[nodiscard]] std::vector<Result> train_with_servers(const lockstep::Cluster& cluster, const Options& options);

/// For the evaluator task: prints each checkpoint's test accuracy, until training ends.
void evaluate_checkpoints(const lockstep::Cluster& cluster, const Options& options);

}  // namespace fashion_mnist
