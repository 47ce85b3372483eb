// Training with parameter servers, and the evaluator. The same program runs in every role.
#include "roles.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <lockstep/roles/evaluator.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <optional>
#include <span>

#include "brake.hpp"
#include "common/flags.hpp"
#include "common/preemption.hpp"
#include "common/weights_hash.hpp"
#include "model.hpp"
#include "saver.hpp"
#include "sgd.hpp"
#include "weights.hpp"

namespace fashion_mnist {
namespace {

using Servers = lockstep::ServerHandle<lockstep::Cpu>;

/// The tensors have the names that `--distribute multi` saves, so each resumes from the other after an epoch.
lockstep::ServerOptions describe_training(const Options& options, int workers) {
  lockstep::ServerOptions training{.slots = {"velocity"},
                                   .gradients_per_step = options.servers.gradients_per_step(workers),
                                   .max_staleness = options.servers.max_staleness,
                                   .checkpoints = options.checkpoint,
                                   .checkpoint_every = options.checkpoint_every};
  for (const NamedWeights& tensor : named_weights()) training.tensors.push_back({tensor.name, tensor.shape});
  training.initialize = [seed = options.seed](std::span<float> weights) {
    std::ranges::copy(initial_weights(seed), weights.begin());
  };
  const bool is_stale = !training.gradients_per_step && workers > 1;
  training.update = [is_stale, workers](const lockstep::ParameterUpdate& part) {
    is_stale ? Sgd::update_stale(part.weights, part.gradients, part.step, workers)
             : Sgd::update(part.weights, part.slots[0], part.gradients);
  };
  return training;
}

Score score_of(Model& model, const Examples& test_set) {
  if (test_set.size() == 0) throw lockstep::DataError{"the test set is empty"};
  std::vector<Example> all;
  all.reserve(test_set.size());
  for (std::size_t index = 0; index < test_set.size(); ++index) all.push_back(test_set[index]);
  return {.correct = model.count_correct(all), .total = all.size()};
}

Result work(Servers& servers, const Options& options) {
  const Dataset dataset = load_dataset(options.data);
  const std::size_t size = dataset.train.size();
  if (size == 0) throw lockstep::DataError{"the training set is empty"};
  Model model{std::vector<float>(kWeightCount)};
  std::vector<float> gradients(kWeightCount);
  std::vector<Example> examples;

  std::optional<lockstep::DataPosition> first;
  auto began = std::chrono::steady_clock::now();
  // The chief deals a batch to whoever asks, so a fast worker gets more.
  for (const lockstep::Batch& batch : servers.batches(
           {.size = size, .global_batch = options.global_batch, .shuffle_seed = options.seed}, options.epochs)) {
    if (!first) {
      first = servers.position();
      began = std::chrono::steady_clock::now();
    }
    examples.clear();
    for (const std::size_t index : batch.indices) examples.push_back(dataset.train[index]);
    servers.pull(model.weights());
    const float scale = 1.0F / static_cast<float>(batch.global_size);
    slowed(options.slow_down, [&] { return model.backward(examples, scale, gradients); });
    servers.push(gradients);
    if (!options.checkpoint.empty() && lockstep::Preemption::requested()) servers.stop();
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

  const lockstep::DataPosition end = servers.position();
  if (end.epoch < static_cast<std::size_t>(options.epochs)) return {.steps = end.global_step, .was_preempted = true};
  const auto seen = [size](const lockstep::DataPosition& at) { return (at.epoch * size) + at.examples; };
  servers.pull(model.weights());
  return {.score = score_of(model, dataset.test),
          .examples_per_second = static_cast<double>(seen(end) - seen(first.value_or(end))) / seconds.count(),
          .weights_hash = common::hash_of(model.weights()),
          .first_step = servers.first_step(),
          .steps = end.global_step};
}

}  // namespace

std::vector<Result> train_with_servers(const lockstep::Cluster& cluster, const Options& options) {
  lockstep::ParameterServer<lockstep::Cpu> strategy{cluster, describe_training(options, cluster.size())};
  if (!options.checkpoint.empty()) common::preemption();  // a ps task too must last until the job has saved
  return strategy.run([&](Servers& servers) { return work(servers, options); });
}

void evaluate_checkpoints(const lockstep::Cluster& cluster, const Options& options) {
  if (options.checkpoint.empty()) throw common::UsageError{"an evaluator needs --checkpoint, the folder to follow"};
  common::preemption();  // it ends when the workers do
  lockstep::Evaluator evaluator{cluster, options.checkpoint};
  const Dataset dataset = load_dataset(options.data);
  Model model{std::vector<float>(kWeightCount)};
  lockstep::OneDevice<lockstep::Cpu> alone{{.trace = ""}};  // LOCKSTEP_TRACE is the chief's file
  const lockstep::State state{alone.replica(), name_weights(model.weights())};
  while (const auto saved = evaluator.next(state)) {
    const Score score = score_of(model, dataset.test);
    std::printf("step %zu: test accuracy %.4f\n", saved->step,
                static_cast<double>(score.correct) / static_cast<double>(score.total));
    std::fflush(stdout);
  }
}

}  // namespace fashion_mnist
