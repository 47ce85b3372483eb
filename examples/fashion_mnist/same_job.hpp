// Checking that all workers were given the same job.
#pragma once

#include <cstdint>
#include <lockstep/core/concepts.hpp>

#include "common/preemption.hpp"
#include "common/require_same.hpp"
#include "dataset.hpp"
#include "options.hpp"

namespace fashion_mnist {

/// Collective. @throws std::runtime_error naming the first setting in which this replica differs from the chief.
template <lockstep::Replica R>
void require_same_job(R& replica, const Dataset& dataset, const Options& options) {
  common::require_same(replica, "--epochs", static_cast<std::uint64_t>(options.epochs));
  common::require_same(replica, "--global-batch", options.global_batch);
  common::require_same(replica, "--seed", options.seed);
  common::require_same(replica, "--input (0 for idx, 1 for tfrecord, 2 for generator)",
                       static_cast<std::uint64_t>(options.input));
  common::require_same(replica, "--wire (0 for exact, 1 for bf16, 2 for int8)",
                       static_cast<std::uint64_t>(options.wire));
  common::require_same(replica, "--reproducible (1 if given)", options.reproducible);
  common::require_same(replica, "--shards", options.shards);
  common::require_same(replica, "--checkpoint (1 if given)", !options.checkpoint.empty());
  common::require_same(replica, "--checkpoint-every", options.checkpoint_every);
  common::require_same(replica, "the number of training examples", dataset.train.size());
  common::require_same(replica, "the number of test examples", dataset.test.size());
}

/// What a process does once. Fills `dataset`, unless the input is TFRecord files.
inline void prepare(Dataset& dataset, const Options& options) {
  if (options.input != Input::tfrecord) dataset = load_dataset(options.data);
}

/// Collective. Prepares `dataset`, which the replicas of a process share, and requires the same job of all workers. It
/// is called inside the run so that a bad file stops the other workers too. An elastic worker has prepared before.
template <lockstep::Replica R>
void begin_job(R& replica, Dataset& dataset, const Options& options) {
  common::watch_for_preemption(options.checkpoint);
  if (!options.layout.elastic) {
    if (replica.local_rank() == 0) prepare(dataset, options);
    replica.barrier();
  }
  require_same_job(replica, dataset, options);
}

}  // namespace fashion_mnist
