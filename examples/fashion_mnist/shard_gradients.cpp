#include "shard_gradients.hpp"

#include <cmath>
#include <lockstep/train/philox.hpp>
#include <utility>

#include "brake.hpp"
#include "weights.hpp"

namespace fashion_mnist {

ShardGradients::ShardGradients(Replica& replica, lockstep::LogicalShards shards, std::uint64_t seed)
    : seed_{seed}, gradients_{replica, kWeightCount, shards} {}

std::span<const float> ShardGradients::of(Model& model, const lockstep::DataBatch<Example>& batch, double slow_down) {
  const float scale = 1.0F / static_cast<float>(batch.global_size);
  gradients_.assign(batch.shard_bounds);  // --balance moves shards between replicas
  for (const auto& micro : batch.micro_batches()) {
    // The same numbers on whichever replica has this shard, and after a restart.
    lockstep::Philox dropout{seed_, batch.global_step, micro.shard};
    const double loss = slowed(
        slow_down, [&] { return model.accumulate(micro.examples, scale, gradients_.term(micro.shard), &dropout); });
    loss_ += std::round(loss * 65536) / 65536;  // such numbers have one sum, in any order
  }
  return gradients_.all_reduce();
}

double ShardGradients::take_loss() { return std::exchange(loss_, 0); }

}  // namespace fashion_mnist
