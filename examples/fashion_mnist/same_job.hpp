// Checking that all workers were given the same job.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/core/require_same.hpp>

#include "dataset.hpp"
#include "options.hpp"

namespace fashion_mnist {

/// Collective. @throws lockstep::ConfigError on all replicas, listing the settings that differ.
template <lockstep::Replica R>
void require_same_job(R& replica, const Dataset& dataset, const Options& options) {
  lockstep::require_same(replica, {{"--epochs", options.epochs},
                                   {"--global-batch", options.global_batch},
                                   {"--seed", options.seed},
                                   {"--input (0 for idx, 1 for tfrecord, 2 for generator)", options.input},
                                   {"--wire (0 for exact, 1 for bf16, 2 for int8, 3 for int4)", options.wire},
                                   {"--local-steps", options.local_steps.every},
                                   {"--reproducible", options.reproducible},
                                   {"--shards", options.shards},
                                   {"--balance", options.balance},
                                   {"--checkpoint", !options.checkpoint.empty()},
                                   {"--checkpoint-every", options.checkpoint_every},
                                   {"the number of training examples", dataset.train.size()},
                                   {"the number of test examples", dataset.test.size()}});
}

/// What a process does once. Fills `dataset`, unless the input is TFRecord files.
inline void prepare(Dataset& dataset, const Options& options) {
  if (options.input != Input::tfrecord) dataset = load_dataset(options.data);
}

/// Collective. Prepares `dataset`, which the replicas of a process share, and requires the same job of all workers. It
/// is called inside the run so that a bad file stops the other workers too. An elastic worker has prepared before.
template <lockstep::Replica R>
void begin_job(R& replica, Dataset& dataset, const Options& options) {
  if (!options.layout.elastic) {
    if (replica.local_rank() == 0) prepare(dataset, options);
    replica.barrier();
  }
  require_same_job(replica, dataset, options);
}

}  // namespace fashion_mnist
