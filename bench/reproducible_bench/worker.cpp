// One worker of bench/run reproducible. The two modes take turns, so that a slow spell of the machine hits both.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <lockstep/core/allocate.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <lockstep/train/philox.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/flags.hpp"
#include "common/main_status.hpp"
#include "model.hpp"
#include "sgd.hpp"

namespace {

using namespace fashion_mnist;

struct Task {
  std::size_t global_batch = 256;
  std::size_t shards = 8;
  std::size_t rounds = 101;
  std::size_t steps = 8;
  bool uses_cpu_clock = false;
};

Examples random_examples(std::size_t count) {
  lockstep::Philox random{0, 0, 0};
  Examples examples{std::vector<std::uint8_t>(count * kPixels), std::vector<std::uint8_t>(count)};
  for (std::uint8_t& pixel : examples.pixels) pixel = static_cast<std::uint8_t>(random());
  for (std::uint8_t& label : examples.labels) label = static_cast<std::uint8_t>(random() % kClasses);
  return examples;
}

/// A training step in each mode, on the same micro-batches.
class Trainer {
 public:
  Trainer(lockstep::AnyReplica<lockstep::Cpu>& replica, const Task& task)
      : replica_{&replica},
        examples_{random_examples(task.global_batch)},
        scale_{1.0F / static_cast<float>(task.global_batch)},
        plain_{lockstep::allocate<float>(replica, kWeightCount)},
        tree_{replica, kWeightCount, {task.shards}},
        first_shard_{replica.shard_of(task.shards).offset} {
    const lockstep::Sampler sampler{
        replica, {.size = task.global_batch, .global_batch = task.global_batch, .reproducible = {{task.shards}}}};
    const lockstep::Batch batch = sampler.epoch(0)[0];
    for (const auto& micro : batch.micro_batches()) {
      std::vector<Example>& own = micro_batches_.emplace_back();
      for (const std::size_t index : micro.indices) own.push_back(examples_[index]);
    }
  }

  /// Every run does the same work, and no velocity has time to become subnormal.
  void start_over() {
    std::ranges::copy(first_weights_, model_.weights().begin());
    optimiser_ = Sgd{kWeightCount};
  }

  void step(bool is_reproducible) {
    optimiser_.update(model_.weights(), is_reproducible ? tree_gradients() : plain_gradients());
  }

  void require_like_gradients() {
    const std::span<const float> plain = plain_gradients();
    const auto is_close = [](float one, float other) { return std::abs(one - other) < 1e-5F; };
    if (!std::ranges::equal(plain, tree_gradients(), is_close)) throw std::runtime_error{"the modes' gradients differ"};
  }

 private:
  std::span<const float> plain_gradients() {
    std::ranges::fill(plain_, 0.0F);
    for (const auto& micro : micro_batches_) model_.accumulate(micro, scale_, plain_);
    replica_->all_reduce(plain_);
    return plain_;
  }

  std::span<const float> tree_gradients() {
    for (std::size_t shard = first_shard_; const auto& micro : micro_batches_) {
      model_.accumulate(micro, scale_, tree_.term(shard++));
    }
    return tree_.all_reduce();
  }

  lockstep::AnyReplica<lockstep::Cpu>* replica_;
  Examples examples_;
  float scale_;
  std::vector<std::vector<Example>> micro_batches_;
  std::vector<float> first_weights_ = initial_weights(0);
  Model model_{first_weights_};
  Sgd optimiser_{kWeightCount};
  lockstep::HostBuffer<float> plain_;
  lockstep::ReproducibleSum<float> tree_;
  std::size_t first_shard_;
};

double milliseconds(const Task& task) {
  if (task.uses_cpu_clock) return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  return std::chrono::duration<double, std::milli>{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

/// Collective: the mean over the workers.
double time_of_step(lockstep::AnyReplica<lockstep::Cpu>& replica, Trainer& trainer, const Task& task,
                    bool is_reproducible) {
  trainer.start_over();
  trainer.step(is_reproducible);  // fills the caches, and brings the workers together
  const double start = milliseconds(task);
  for (std::size_t step = 0; step < task.steps; ++step) trainer.step(is_reproducible);
  return replica.all_reduce((milliseconds(task) - start) / static_cast<double>(task.steps), lockstep::mean);
}

double quartile(std::vector<double> values, std::size_t number) {
  std::ranges::sort(values);
  return values[(values.size() - 1) * number / 4];
}

int measure(lockstep::AnyReplica<lockstep::Cpu>& replica, const Task& task) {
  Trainer trainer{replica, task};
  trainer.require_like_gradients();
  std::vector<double> ordinary;
  std::vector<double> reproducible;
  std::vector<double> extra;
  for (std::size_t round = 0; round < task.rounds; ++round) {
    for (const bool mode : {round % 2 == 0, round % 2 != 0}) {
      (mode ? reproducible : ordinary).push_back(time_of_step(replica, trainer, task, mode));
    }
    extra.push_back(100 * ((reproducible.back() / ordinary.back()) - 1));
  }
  if (!replica.is_chief()) return 0;
  std::printf("%11.3f %15.3f %+6.1f%%  %+.1f%% to %+.1f%%\n", quartile(ordinary, 2), quartile(reproducible, 2),
              quartile(extra, 2), quartile(extra, 1), quartile(extra, 3));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return common::main_status("bench/run reproducible", [&] {
    Task task;
    common::Flags flags{"Times a training step in reproducible mode, and in the ordinary one."};
    flags.add_number("--global-batch", task.global_batch, 1, 65'536, "Examples a step, over all workers");
    flags.add_number("--shards", task.shards, 1, 4096, "Micro-batches that they are cut into");
    flags.add_number("--rounds", task.rounds, 1, 100'000, "Turns of each mode");
    flags.add_number("--steps", task.steps, 1, 1000, "Timed steps in a turn");
    flags.add_switch("--cpu-clock", task.uses_cpu_clock, "Count processor time, which suits a busy machine");
    if (!flags.parse(argc, argv)) return 0;
    return lockstep::with_strategy<lockstep::Cpu>("multi", [&](auto& replica) { return measure(replica, task); })[0];
  });
}
