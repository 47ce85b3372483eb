// A whole trainer. Every replica runs this same code on its own part of each batch.
#include "train.hpp"

#include <algorithm>
#include <cmath>
#include <lockstep/core/trace_span.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/recovery.hpp>
#include <ranges>
#include <stdexcept>

#include "common/island.hpp"
#include "model_files.hpp"
#include "progress.hpp"
#include "sample.hpp"
#include "sharded_weights.hpp"
#include "whole_weights.hpp"

namespace gpt {
namespace {

using Batches = lockstep::DistributedDataset<Window>;

/// Another generator on each replica.
Random generator_for(const Replica& replica, const std::string& origin) {
  const std::string words = std::to_string(replica.rank()) + ":" + origin;
  std::seed_seq seeds(words.begin(), words.end());
  return Random{seeds};
}

/// The model and all that changes it. `Weights` is `WholeWeights` or `ShardedWeights`.
template <class Weights>
struct Trainer {
  Replica& replica;
  const Options& options;

  common::Island<> island{replica, options.local_steps, options.wire};
  Weights weights{replica, island, options};
  Replica& peers = island.peers();  // all replicas, or under --local-steps those of this host
  AdamW adam{options.adam, weights.shard_size()};
  lockstep::LossScaler scaler{{.initial_scale = options.scales_loss ? 65536.0 : 1.0}};
  Random random = generator_for(replica, std::to_string(options.seed));

  [[nodiscard]] lockstep::TensorList model_tensors() {
    lockstep::TensorList tensors;
    weights.list(tensors);
    return tensors;
  }

  /// All that a resumed run needs to go on with the same bits.
  [[nodiscard]] lockstep::TensorList all_tensors() {
    lockstep::TensorList tensors = model_tensors();
    weights.list(tensors, "adam.means", adam.means());
    weights.list(tensors, "adam.squares", adam.squares());
    tensors.replicated("adam.clock", adam.clock()).replicated("loss_scale", scaler.state());
    // On another number of replicas, none has a generator to go on with. New ones start from where the chief's was.
    tensors.own("dropout", random, [this](const auto& saved) { random = generator_for(replica, saved.front()); });
    return island.added_to(tensors);
  }

  /// Returns this replica's mean loss.
  double compute_gradients(const lockstep::DataBatch<Window>& batch) {
    const lockstep::TraceSpan span{replica, "forward and backward"};
    // Scaled by the size of the peers' batch, their gradients sum to its mean, however it was split.
    const double scale = (options.scales_loss ? scaler.scale() : 1) /
                         static_cast<double>(island.examples_in(batch) * options.shape.context);
    weights.begin_step();
    double loss = 0;
    for (const auto& micro : batch.micro_batches()) {
      loss += weights.model().forward(micro.examples, {options.dropout, &random}) * static_cast<double>(micro.valid);
      weights.backward(static_cast<float>(scale), micro.is_last);
    }
    if (options.scales_loss) scaler.inspect(peers, loss);  // so that a skipped step can name this replica
    return loss / static_cast<double>(std::max<std::size_t>(batch.valid, 1));
  }

  StepFacts step(const lockstep::DataBatch<Window>& batch) {
    const double loss = compute_gradients(batch);
    const lockstep::TraceSpan span{replica, "update"};
    double norm = INFINITY;
    weights.update(adam, [&](auto& summed) {
      if (options.scales_loss && !scaler.unscale(peers, summed)) return false;  // all peers skip the step
      norm = lockstep::clip_by_global_norm(peers, summed, options.clip);
      if (!std::isfinite(norm)) throw std::runtime_error{"the gradients are not finite; try a lower --learning-rate"};
      adam.begin_step();
      return true;
    });
    island.step(batch.valid);
    return {.loss = loss, .windows = batch.valid, .gradient_norm = norm, .learning_rate = adam.learning_rate()};
  }

  double mean_loss(Batches& batches) {
    lockstep::Metric loss{lockstep::mean};
    for (const auto& batch : batches) {
      for (const auto& micro : batch.micro_batches()) loss.add(weights.model().forward(micro.examples), micro.valid);
    }
    return loss.read(replica);
  }
};

/// Trains up to the last step or a pre-emption, and saves there.
template <class Weights>
void take_steps(Trainer<Weights>& trainer, Batches& training, lockstep::Recovery& recovery, Progress& progress,
                Result& result) {
  for (const auto& batch : training.repeat()) {
    progress.add(trainer.step(batch), batch.global_size);
    const std::size_t step = ++result.steps;
    result.was_preempted = recovery.stops_after(step, training.position());
    const bool is_last = step == trainer.options.steps || result.was_preempted;
    if (is_last || step % trainer.options.log_every == 0) {
      if (is_last) trainer.island.finish();
      if (is_last || !trainer.island.takes_local_steps()) recovery.state().check_drift();  // it waits for all hosts
      progress.report(step);
    }
    if (is_last) return recovery.save(step, training.position());
  }
}

template <class Weights>
Result train_with(Replica& replica, const Windows& windows, const Options& options) {
  // The last tenth of the windows, up to 256, is kept for validation.
  const std::size_t split = windows.size() - std::clamp<std::size_t>(windows.size() / 10, 1, 256);
  const auto distribute = [&](std::size_t first, std::size_t end) {
    return lockstep::distribute(replica, std::views::iota(first, end),
                                {.global_batch = options.global_batch,
                                 .shuffle_seed = options.seed,
                                 .micro_batch = options.micro_batch,
                                 .balance = options.balance},
                                [&](std::size_t index) { return checked(windows[index], options.shape.vocabulary); });
  };
  Batches training = distribute(0, split);
  Batches validation = distribute(split, windows.size());

  const Export model_export{replica, options};
  Trainer<Weights> trainer{replica, options};

  lockstep::Recovery recovery{replica,
                              trainer.all_tensors(),
                              {.folder = options.checkpoint,
                               .save_every = options.checkpoint_every,
                               .checkpoints = {.background = options.zero < 2,  // its copy costs what ZeRO saves
                                               .settings = settings_of(options),
                                               .allow_other_settings = options.allows_other_settings}}};
  if (recovery.has_resumed()) {
    training.restore(recovery.start().position);
  } else if (!options.init_from.empty()) {
    // Only the model's tensors: the optimiser starts anew, even if the file is a checkpoint.
    load_model(replica, trainer.model_tensors(), options);
  }

  const std::size_t first_step = training.position().global_step;
  Result result{.first_step = first_step, .steps = first_step};
  Progress progress{replica, trainer.peers, options};
  if (first_step < options.steps) {
    take_steps(trainer, training, recovery, progress, result);
  } else if (recovery.has_resumed()) {
    recovery.save(recovery.start().step, recovery.start().position);  // the last step may only have been committed
  }
  result.tokens_per_second = progress.tokens_per_second();
  if (result.was_preempted) return result;

  trainer.island.finish();  // a new group of an elastic job may have had no step left
  model_export.write(trainer.model_tensors());
  result.validation_loss = trainer.mean_loss(validation);
  result.weights_hash = trainer.weights.hash();
  result.optimiser_bytes = trainer.adam.means().size_bytes() + trainer.adam.squares().size_bytes();
  if (replica.is_chief() || Weights::kIsCollective) {
    const std::vector<Token> sample =
        generate(trainer.weights.model(), options.shape.context, windows[split], options.sample, options.seed);
    if (replica.is_chief()) result.sample = needs_tokeniser(options.shape) ? numbered(sample) : printable(sample);
  }
  return result;
}

}  // namespace

std::vector<lockstep::Setting> settings_of(const Options& options) {
  return {{"--seed", options.seed},
          {"--global-batch", options.global_batch},
          {"--context", options.shape.context},
          {"--heads", options.shape.heads},
          {"--learning-rate", options.adam.learning_rate},
          {"--warm-up", options.adam.warm_up},
          {"--weight-decay", options.adam.weight_decay},
          {"--clip", options.clip},
          {"--dropout", options.dropout},
          {"--loss-scaling", options.scales_loss}};
}

Result train(Replica& replica, const Windows& windows, const Options& options) {
  return (options.zero < 2 ? train_with<WholeWeights> : train_with<ShardedWeights>)(replica, windows, options);
}

}  // namespace gpt
