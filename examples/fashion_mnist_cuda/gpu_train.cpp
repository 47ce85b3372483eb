// The loop of fashion_mnist/train.cpp, on GPUs. A step only enqueues work: kernels, products and the collective are all
// ordered on one stream, while the host runs ahead.
#include "gpu_train.hpp"

#include <algorithm>
#include <lockstep/core/allocate.hpp>
#include <lockstep/train/philox.hpp>
#include <optional>
#include <utility>

#include "common/island.hpp"
#include "common/weights_hash.hpp"
#include "gpu_array.hpp"
#include "gpu_gradients.hpp"
#include "gpu_model.hpp"
#include "input.hpp"
#include "kept.hpp"
#include "kernels.hpp"
#include "progress.hpp"
#include "runtime.hpp"
#include "sample.hpp"
#include "weights.hpp"

namespace fashion_mnist::gpu {
namespace {

using Batches = lockstep::DistributedDataset<Sample>;

/// The counts are on the host, and a replica on a GPU reduces host values as one on a CPU does.
Score evaluate(Replica& replica, Model& model, Batches& test_set) {
  Score mine;
  for (const auto& batch : test_set) {
    mine.correct += model.count_correct(batch.on_device);
    mine.total += batch.on_device.size();
  }
  const Score all{.correct = replica.all_reduce(mine.correct), .total = replica.all_reduce(mine.total)};
  if (all.total == 0) throw lockstep::DataError{"the test set is empty"};
  return all;
}

/// cuBLAS loads its kernels, and NCCL connects, at first use. A step with no update keeps that off the clock.
void warm_up(Replica& replica, Model& model, const Options& options, cudaStream_t stream) {
  const std::size_t parts = options.reproducible ? options.shards : static_cast<std::size_t>(replica.size());
  const Array<Sample> blanks{std::min((options.global_batch + parts - 1) / parts, Model::kChunkSize), stream};
  auto gradients = lockstep::allocate<float>(replica, kWeightCount);
  lockstep::Philox dropout{0, 0, 0};
  model.accumulate(blanks.span(), 1.0F, gradients, options.reproducible ? &dropout : nullptr);
  replica.all_reduce(gradients, stream);
  model.take_loss();
}

}  // namespace

Result train(Replica& replica, const Dataset& dataset, const Options& options) {
  // Allocating waits for the GPU, so all of it comes first.
  const Stream stream;
  Model model{replica.device(), initial_weights(options.seed), stream};
  const Array<float> velocity{kWeightCount, stream};

  // The peers are all replicas. Under --local-steps they are those of this host, and hosts meet only now and then.
  common::Island<lockstep::Cuda> island{replica, options.local_steps, options.wire};
  Replica& peers = island.begin(name_weights(model.weights()), stream);
  warm_up(peers, model, options, stream);

  // With --reproducible, each batch is cut into the same shards for any number of replicas.
  const auto shards = options.reproducible ? std::optional{lockstep::LogicalShards{options.shards}} : std::nullopt;
  Gradients gradients{peers, options, shards, island.gradients_wire(), stream};

  // Deals out each batch, and copies it to the GPU ahead of the loop. A replica's part may be short or empty, but all
  // take the same number of steps.
  Batches training_set = distribute_split(replica, Split::train, dataset, options,
                                          {.global_batch = options.global_batch,
                                           .shuffle_seed = options.seed,
                                           .reproducible = shards,
                                           .balance = options.balance},
                                          sample_of);
  Batches test_set = distribute_split(replica, Split::test, dataset, options, {.global_batch = 1024}, sample_of);
  training_set.prefetch_to_device(replica, stream);
  test_set.prefetch_to_device(replica, stream);

  // Goes on from the last commit of an elastic job, or else from the newest checkpoint, or else from the chief's
  // weights. All replicas apply the same updates, so they stay equal.
  lockstep::Recovery recovery{replica, island.added_to(name_tensors(model.weights(), velocity.span())),
                              recovery_options(options), stream};
  const lockstep::DataPosition start = recovery.start().position;
  training_set.restore(start);

  Progress progress{replica.is_chief(), options.epochs, training_set.steps_per_epoch(), start};
  for (auto epoch = start.epoch; std::cmp_less(epoch, options.epochs); ++epoch) {
    std::size_t of_all = 0;
    std::size_t of_peers = 0;
    for (const auto& batch : training_set) {  // each loop is the next epoch
      const std::size_t examples = island.examples_in(batch);
      of_all += batch.global_size;
      of_peers += examples;
      const auto summed = gradients.of(model, batch, examples);  // the backward pass, and the all-reduce
      update_weights(summed.data(), kWeightCount, velocity.data(), model.weights().data(), stream);
      island.step(batch.valid);
      progress.end_step(batch.global_size);
      const lockstep::DataPosition position = training_set.position();
      if (recovery.stops_after(position.global_step, position))
        return {.steps = position.global_step, .was_preempted = true};
    }
    if (training_set.position().global_step == 0) throw lockstep::DataError{"the training set is empty"};
    // Here the host waits for its GPU, and the sum waits for its peers: the epoch has really ended.
    const double scale = static_cast<double>(of_all) / static_cast<double>(std::max<std::size_t>(of_peers, 1));
    progress.end_epoch(peers.all_reduce(model.take_loss()) * scale);
    recovery.save(training_set.position().global_step, training_set.position());
  }

  island.finish();
  return {.score = evaluate(replica, model, test_set),
          .examples_per_second = progress.examples_per_second(),
          .weights_hash = common::hash_of(download(replica.device(), model.weights(), stream)),
          .first_step = start.global_step,
          .steps = training_set.position().global_step};
}

}  // namespace fashion_mnist::gpu
