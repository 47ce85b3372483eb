// One worker of bench/run step: gradient buckets, and then the sharded update on them.
//   step_bench_worker bound|unbound allocate|own STEPS SIZE...
#include <algorithm>
#include <cstddef>
#include <exception>
#include <iostream>
#include <lockstep/strategy/with_strategy.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "all_reduce_bench/replica_contestant.hpp"
#include "common/binding.hpp"
#include "common/step.hpp"

namespace {

using Replica = lockstep::AnyReplica<lockstep::Cpu>;
using Buckets = lockstep::GradientBuckets<float>;

/// For the barriers and counts around a step.
struct Control final : bench::ReplicaContestant<Replica> {
  using ReplicaContestant::ReplicaContestant;
  void all_reduce(bench::Bytes /*buffer*/) override { throw std::logic_error{"a step goes through the buckets"}; }
};

void time_both(Replica& replica, Buckets& buckets, std::span<float> gradients, std::span<float> weights, int steps) {
  Control control{replica, {}};
  const bench::DistanceProbe probe{control};
  const auto backward = [&] {
    for (std::size_t tensor = buckets.size(); tensor-- > 0;) buckets.ready(tensor);
  };
  const auto plain = [&](bool /*is_checked*/) {
    backward();
    buckets.wait();
  };
  bench::time_steps(control, probe, {"plain", "", gradients, gradients, plain}, steps);

  lockstep::ShardedUpdate<float> update{replica, weights, buckets};
  const auto sharded = [&](bool is_checked) {
    backward();
    update.reduce();
    update.apply([&](const auto& part) {
      if (is_checked) std::ranges::copy(part.gradients, part.weights.begin());
    });
  };
  bench::time_steps(control, probe, {"sharded", "", gradients, weights, sharded}, steps);
}

void run(Replica& replica, bool allocates, const bench::StepTask& task) {
  const lockstep::BucketOptions options{.op = lockstep::sum};
  if (allocates) {
    Buckets buckets{replica, task.sizes, options};
    auto weights = lockstep::allocate<float>(replica, task.total());
    return time_both(replica, buckets, buckets.flat(), weights, task.steps);
  }
  std::vector<float> gradients(task.total());
  std::vector<float> weights(task.total());
  std::vector<std::span<float>> tensors;
  tensors.reserve(task.sizes.size());
  for (std::size_t start = 0; const std::size_t size : task.sizes) {
    tensors.push_back(std::span{gradients}.subspan(start, size));
    start += size;
  }
  Buckets buckets{replica, tensors, options};
  time_both(replica, buckets, gradients, weights, task.steps);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 4)
    throw std::runtime_error{"usage: step_bench_worker bound|unbound allocate|own STEPS SIZE..."};
  const auto task = bench::StepTask::parse(std::span{arguments}.subspan(2));
  const bench::Cores cores;
  lockstep::with_strategy<lockstep::Cpu>("multi", [&](Replica& replica) {
    if (arguments[0] == "bound") cores.bind_this_thread(replica.rank());
    run(replica, arguments[1] == "allocate", task);
  });
  return 0;
} catch (const std::exception& error) {
  std::cerr << "step_bench_worker: " << error.what() << '\n';
  return 2;
}
