// The tasks that are no mirrored replicas.
#pragma once

#include <lockstep/roles/server_options.hpp>
#include <vector>

#include "options.hpp"
#include "report.hpp"

namespace lockstep {
class Cluster;
}

namespace fashion_mnist {

/// What the ps tasks keep and do. The tensors have the names that `--distribute multi` saves, so each resumes from the
/// other after an epoch.
[[nodiscard]] lockstep::ServerOptions describe_training(const lockstep::Cluster& cluster, const Options& options);

/// For the workers and the ps tasks of `--distribute ps`. A ps task has no result.
[[nodiscard]] std::vector<Result> train_with_servers(const lockstep::Cluster& cluster, const Options& options);

/// For the evaluator task: prints each checkpoint's test accuracy, until training ends. It needs no GPU.
void evaluate_checkpoints(const lockstep::Cluster& cluster, const Options& options);

}  // namespace fashion_mnist
