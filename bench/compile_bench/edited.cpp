// The file of a trainer that one edits: the loop, with a checkpoint, a data set, buckets and the sharded update.
// Another file would make the strategy.
#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <vector>

void train(lockstep::AnyReplica<lockstep::Cpu>& replica, std::vector<float>& examples) {
  std::vector<float> weights(16);
  replica.all_reduce(weights);

  const lockstep::State state{replica, lockstep::TensorList{}.replicated("weights", weights)};
  lockstep::Checkpoints checkpoints{state, "checkpoints"};
  if (checkpoints.restore()) return;

  lockstep::GradientBuckets<float> gradients{replica, std::vector<std::size_t>{weights.size()}};
  lockstep::ShardedUpdate<float> update{replica, weights, gradients};
  for ([[maybe_unused]] const auto& batch : lockstep::distribute(replica, examples, {.global_batch = 8})) {
    gradients.ready(0);
    update.reduce();
    update.apply([](const auto& /*slice*/) {});
  }
  checkpoints.save(1, {});
}
