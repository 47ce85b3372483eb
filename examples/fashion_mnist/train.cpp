// Data-parallel training. Every replica runs this same code on its own part of each batch.
#include "train.hpp"

#include <lockstep/core/allocate.hpp>
#include <optional>
#include <utility>

#include "brake.hpp"
#include "common/island.hpp"
#include "common/weights_hash.hpp"
#include "gradient_sum.hpp"
#include "input.hpp"
#include "kept.hpp"
#include "model.hpp"
#include "progress.hpp"
#include "sgd.hpp"
#include "shard_gradients.hpp"
#include "weights.hpp"

namespace fashion_mnist {
namespace {

using Batches = lockstep::DistributedDataset<Example>;

/// Exact for any number of replicas: nothing is repeated or dropped, and counts add up without rounding.
Score evaluate(Replica& replica, Model& model, Batches& test_set) {
  Score mine;
  for (const auto& batch : test_set) {
    mine.correct += model.count_correct(batch.examples);
    mine.total += batch.examples.size();
  }
  const Score all{.correct = replica.all_reduce(mine.correct), .total = replica.all_reduce(mine.total)};
  if (all.total == 0) throw lockstep::DataError{"the test set is empty"};
  return all;
}

}  // namespace

Result train(Replica& replica, const Dataset& dataset, const Options& options) {
  Model model{initial_weights(options.seed)};
  Sgd optimiser{kWeightCount};

  // The peers are all replicas. Under --local-steps they are those of this host, and hosts meet only now and then.
  common::Island<> island{replica, options.local_steps, options.wire};
  Replica& peers = island.begin(name_weights(model.weights()));

  // Any contiguous range would do, but memory that peers can reach is summed without a copy.
  auto gradients = lockstep::allocate<float>(peers, kWeightCount);
  GradientSum sum_gradients{peers, gradients, island.gradients_wire()};

  // With --reproducible, each batch is cut into the same shards for any number of replicas, and this sums them.
  const auto shards = options.reproducible ? std::optional{lockstep::LogicalShards{options.shards}} : std::nullopt;
  std::optional<ShardGradients> by_shard;
  if (shards) by_shard.emplace(replica, *shards, options.seed);

  // Deals out each batch. A replica's part may be short or empty, but all take the same number of steps.
  Batches training_set = distribute_split(replica, Split::train, dataset, options,
                                          {.global_batch = options.global_batch,
                                           .shuffle_seed = options.seed,
                                           .reproducible = shards,
                                           .balance = options.balance});
  Batches test_set = distribute_split(replica, Split::test, dataset, options, {.global_batch = 4096});

  // Goes on from the last commit of an elastic job, or else from the newest checkpoint, or else from the chief's
  // weights. All replicas apply the same updates, so they stay equal.
  lockstep::Recovery recovery{replica, island.added_to(name_tensors(model.weights(), optimiser.velocity())),
                              recovery_options(options)};
  const lockstep::DataPosition start = recovery.start().position;
  training_set.restore(start);

  Progress progress{replica.is_chief(), options.epochs, training_set.steps_per_epoch(), start};
  for (auto epoch = start.epoch; std::cmp_less(epoch, options.epochs); ++epoch) {
    double loss = 0;
    for (const auto& batch : training_set) {  // each loop is the next epoch
      if (by_shard) {
        optimiser.update(model.weights(), by_shard->of(model, batch, options.slow_down));
      } else {
        // Scaled by the size of the peers' batch, their gradients sum to its mean, however it was split.
        const std::size_t examples = island.examples_in(batch);
        const float scale = 1.0F / static_cast<float>(examples);
        const double own = slowed(options.slow_down, [&] { return model.backward(batch.examples, scale, gradients); });
        loss += own * static_cast<double>(batch.global_size) / static_cast<double>(examples);
        sum_gradients();  // peers.all_reduce(gradients), unless --wire compresses them
        optimiser.update(model.weights(), gradients);
        island.step(batch.valid);
      }
      progress.end_step(batch.global_size);
      const lockstep::DataPosition position = training_set.position();
      if (recovery.stops_after(position.global_step, position))
        return {.steps = position.global_step, .was_preempted = true};
    }
    if (training_set.position().global_step == 0) throw lockstep::DataError{"the training set is empty"};
    progress.end_epoch(peers.all_reduce(by_shard ? by_shard->take_loss() : loss));
    recovery.save(training_set.position().global_step, training_set.position());
  }

  island.finish();
  return {.score = evaluate(replica, model, test_set),
          .examples_per_second = progress.examples_per_second(),
          .weights_hash = common::hash_of(model.weights()),
          .first_step = start.global_step,
          .steps = training_set.position().global_step};
}

}  // namespace fashion_mnist
