// Training with parameter servers, and the evaluator. The same program runs in every role.
#include "roles.hpp"

#include <algorithm>
#include <cstdio>
#include <lockstep/roles/evaluator.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <span>

#include "brake.hpp"
#include "common/flags.hpp"
#include "common/preemption.hpp"
#include "common/weights_hash.hpp"
#include "dealt_batches.hpp"
#include "kept.hpp"
#include "model.hpp"
#include "sgd.hpp"
#include "weights.hpp"

namespace fashion_mnist {
namespace {

Score score_of(Model& model, const Examples& test_set) {
  return {.correct = model.count_correct(all_of(test_set)), .total = test_set.size()};
}

Result work(lockstep::ServerHandle<lockstep::Cpu>& servers, const Options& options) {
  const Dataset dataset = load_dataset(options.data);
  Model model{std::vector<float>(kWeightCount)};
  std::vector<float> gradients(kWeightCount);

  Result result = take_dealt_batches(servers, dataset.train, options, [&](const auto& examples, float scale) {
    servers.pull(model.weights());
    slowed(options.slow_down, [&] { return model.backward(examples, scale, gradients); });
    servers.push(gradients);
  });
  if (result.was_preempted) return result;

  servers.pull(model.weights());
  result.score = score_of(model, dataset.test);
  result.weights_hash = common::hash_of(model.weights());
  return result;
}

}  // namespace

lockstep::ServerOptions describe_training(const lockstep::Cluster& cluster, const Options& options) {
  const int workers = cluster.size();
  lockstep::ServerOptions training{.slots = {"velocity"},
                                   .gradients_per_step = options.servers.gradients_per_step(workers),
                                   .max_staleness = options.servers.max_staleness,
                                   .checkpoints = options.checkpoint,
                                   .checkpoint_every = options.checkpoint_every,
                                   .checkpoint_options = recovery_options(options).checkpoints};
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

std::vector<Result> train_with_servers(const lockstep::Cluster& cluster, const Options& options) {
  lockstep::ParameterServer<lockstep::Cpu> strategy{cluster, describe_training(cluster, options)};
  common::watch_for_preemption(options.checkpoint);  // a ps task too must last until the job has saved
  return strategy.run([&](auto& servers) { return work(servers, options); });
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
