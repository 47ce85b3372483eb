// The loop of fashion_mnist/train.cpp, on GPUs. A step only enqueues work: kernels, products and the collective all go
// on one stream, which keeps them in order while the host runs ahead.
#include "gpu_train.hpp"

#include <lockstep/data/distribute.hpp>
#include <lockstep/data/sampler.hpp>
#include <ranges>
#include <utility>

#include "common/weights_hash.hpp"
#include "gpu_examples.hpp"
#include "gpu_model.hpp"
#include "kernels.hpp"
#include "progress.hpp"
#include "runtime.hpp"
#include "saver.hpp"
#include "weights.hpp"

namespace fashion_mnist::gpu {
namespace {

/// The counts are on the host, and a replica on a GPU reduces host values as one on a CPU does.
Score evaluate(Replica& replica, Model& model, ResidentExamples& examples, std::size_t size) {
  const lockstep::Sampler sampler{replica, {.size = size, .global_batch = size}};
  const Selection mine = examples.deal(sampler, 0).front().examples;
  return {.correct = replica.all_reduce(model.count_correct(mine)), .total = replica.all_reduce(mine.count)};
}

}  // namespace

Result train(Replica& replica, const Dataset& dataset, const Options& options) {
  // Allocating waits for the GPU, so all of it comes first. New memory is zero.
  const Stream stream;
  ResidentExamples training_set{replica, dataset.train, stream};
  ResidentExamples test_set{replica, dataset.test, stream};
  Model model{replica, initial_weights(options.seed), stream};
  auto gradients = lockstep::allocate<float>(replica, kWeightCount);
  auto velocity = lockstep::allocate<float>(replica, kWeightCount);

  // All replicas start from the chief's weights. They apply the same updates, so they stay equal.
  const lockstep::State state{
      replica, name_tensors(lockstep::device_span(model.weights()), lockstep::device_span(velocity)), stream};

  // Deals out each batch. A replica's part may be short or empty, but all take the same number of steps.
  auto order = lockstep::distribute(replica, std::views::iota(std::size_t{0}, dataset.train.size()),
                                    {.global_batch = options.global_batch, .shuffle_seed = options.seed});

  // cuBLAS loads its kernels, and NCCL connects, at first use. A step with no update keeps that off the clock.
  model.backward(training_set.deal(order).front().examples, 1.0F, gradients);
  replica.all_reduce(gradients, stream);
  model.take_loss();

  Saver saver{state, options};
  const lockstep::DataPosition start = saver.restore();
  order.restore(start);

  Progress progress{replica.is_chief(), options.epochs, order.steps_per_epoch(), start};
  for (auto epoch = start.epoch; std::cmp_less(epoch, options.epochs); ++epoch) {
    for (const Batch& batch : training_set.deal(order)) {
      // Scaled by the size of the whole batch, the replicas' gradients sum to its mean, however it was split.
      model.backward(batch.examples, 1.0F / static_cast<float>(batch.global_size), gradients);
      replica.all_reduce(gradients, stream);
      update_weights(gradients.data(), kWeightCount, velocity.data(), model.weights().data(), stream);
      progress.end_step(batch.global_size);
      if (saver.stops_after_step(replica, batch.after))
        return {.steps = batch.after.global_step, .was_preempted = true};
    }
    // Here the host waits for its GPU, and the sum waits for the other replicas: the epoch has really ended.
    progress.end_epoch(replica.all_reduce(model.take_loss()));
    saver.save(order.position());
  }

  return {.score = evaluate(replica, model, test_set, dataset.test.size()),
          .examples_per_second = progress.examples_per_second(),
          .weights_hash = common::hash_of(download(replica, model.weights(), stream)),
          .first_step = start.global_step,
          .steps = order.position().global_step};
}

}  // namespace fashion_mnist::gpu
