#include "shard_gradients.hpp"

#include <lockstep/train/philox.hpp>
#include <utility>

#include "brake.hpp"
#include "weights.hpp"

namespace fashion_mnist {

ShardGradients::ShardGradients(Replica& replica, lockstep::LogicalShards shards, std::uint64_t seed)
    : seed_{seed},
      gradients_{replica, kWeightCount, shards},
      loss_{replica, 1, shards},
      own_shards_{replica.shard_of(shards.count)},
      own_losses_(own_shards_.count) {}

std::span<const float> ShardGradients::of(Model& model, const lockstep::DataBatch<Example>& batch, double slow_down) {
  const float scale = 1.0F / static_cast<float>(batch.global_size);
  for (const auto& micro : batch.micro_batches()) {
    // The same numbers on whichever replica has this shard, and after a restart.
    lockstep::Philox dropout{seed_, batch.global_step, micro.shard};
    own_losses_[micro.shard - own_shards_.offset] += slowed(
        slow_down, [&] { return model.accumulate(micro.examples, scale, gradients_.term(micro.shard), &dropout); });
  }
  return gradients_.all_reduce();
}

double ShardGradients::take_loss() {
  for (std::size_t shard = own_shards_.offset; double& loss : own_losses_) {
    loss_.term(shard++)[0] = std::exchange(loss, 0);
  }
  return loss_.all_reduce()[0];
}

}  // namespace fashion_mnist
