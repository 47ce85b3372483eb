// One worker of bench/run elastic. The state is that of Adam: weights, and two moments of their size. After three
// committed steps the chief kills itself, and the others take one more.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <lockstep/strategy/with_strategy.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/flags.hpp"
#include "common/main_status.hpp"
#include "common/peak_memory.hpp"

namespace {

using Replica = lockstep::AnyReplica<lockstep::Cpu>;

constexpr std::size_t kTensors = 100;
constexpr int kCommittedSteps = 3;

struct Task {
  std::size_t state_mb = 1500;
  bool is_sharded = false;
};

/// What the first group has measured.
struct BeforeLoss {
  double peak_mb = 0;
  double commit_ms = 0;
  double killed_at = 0;
};

/// All processes of one computer have this clock.
double now_ms() {
  return std::chrono::duration<double, std::milli>{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

double highest_peak_mb(Replica& replica) {
  return replica.all_reduce(static_cast<double>(bench::peak_resident_kib()) * 1024 / 1e6, lockstep::max);
}

/// The gradients sum to one, so every value follows from the step.
class Trainer {
 public:
  Trainer(Replica& replica, const Task& task)
      : replica_{replica},
        weights_(task.state_mb * 1'000'000 / (3 * sizeof(float)) / kTensors * kTensors),
        gradients_{replica, std::vector<std::size_t>(kTensors, weights_.size() / kTensors)} {
    if (task.is_sharded) update_.emplace(replica, weights_, gradients_);
    means_.resize(update_ ? update_->shard_size() : weights_.size());
    squares_.resize(means_.size());
  }

  [[nodiscard]] lockstep::TensorList tensors() {
    lockstep::TensorList all;
    all.replicated("weights", weights_);
    return update_ ? all.sliced("means", means_, update_->slice()).sliced("squares", squares_, update_->slice())
                   : all.replicated("means", means_).replicated("squares", squares_);
  }

  void step() {
    std::ranges::fill(gradients_.flat(), replica_.is_chief() ? 1.0F : 0.0F);
    for (std::size_t tensor = kTensors; tensor-- > 0;) gradients_.ready(tensor);
    if (!update_) {
      gradients_.wait();
      return update(weights_, gradients_.flat(), 0);
    }
    update_->reduce();
    update_->apply([this](const auto& part) { update(part.weights, part.gradients, part.place); });
  }

  void require_steps(float steps) const {
    const auto all_are = [](const std::vector<float>& values, float expected) {
      return std::ranges::all_of(values, [expected](float value) { return value == expected; });
    };
    if (!all_are(weights_, -steps) || !all_are(means_, steps) || !all_are(squares_, 2 * steps))
      throw std::runtime_error{"the state is wrong"};
  }

 private:
  void update(std::span<float> weights, std::span<const float> gradients, std::size_t place) {
    for (std::size_t index = 0; index < weights.size(); ++index) {
      weights[index] -= gradients[index];
      means_[place + index] += gradients[index];
      squares_[place + index] += 2 * gradients[index];
    }
  }

  Replica& replica_;
  std::vector<float> weights_;
  lockstep::GradientBuckets<float> gradients_;
  std::optional<lockstep::ShardedUpdate<float>> update_;
  std::vector<float> means_;
  std::vector<float> squares_;
};

int measure(Replica& replica, const Task& task, BeforeLoss& before) {
  Trainer trainer{replica, task};
  lockstep::Commits commits{{replica, trainer.tensors()}};
  if (!commits.resume()) {
    for (int step = 1; step <= kCommittedSteps; ++step) {
      trainer.step();
      replica.barrier();
      const double start = now_ms();
      commits.commit(step);
      before.commit_ms = now_ms() - start;
    }
    before.peak_mb = highest_peak_mb(replica);
    before.killed_at = now_ms();
    replica.barrier();
    if (replica.is_chief()) static_cast<void>(std::raise(SIGKILL));
    replica.barrier();
    throw std::runtime_error{"the chief has outlived its kill"};
  }
  trainer.step();
  const double recovery_ms = replica.all_reduce(now_ms() - before.killed_at, lockstep::max);
  trainer.require_steps(kCommittedSteps + 1);
  const double peak_mb = highest_peak_mb(replica);
  if (replica.is_chief())
    std::printf("%8.0f %9.0f %15.0f %13.0f\n", before.peak_mb, before.commit_ms, recovery_ms, peak_mb);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return common::main_status("bench/run elastic", [&] {
    Task task;
    common::Flags flags{"Measures an elastic job's memory, and the time from a kill to its next step."};
    flags.add_number("--state-mb", task.state_mb, 1, 1'000'000, "The weights and their two moments, in 10^6 bytes");
    flags.add_switch("--sharded", task.is_sharded, "Take the sharded update; bench/run sets this for its second job");
    if (!flags.parse(argc, argv)) return 0;
    BeforeLoss before;
    lockstep::with_strategy<lockstep::Cpu>("elastic", [&](Replica& replica) { return measure(replica, task, before); });
    return 0;
  });
}
