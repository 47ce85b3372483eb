#include "gpu_gradients.hpp"

#include <lockstep/train/philox.hpp>
#include <vector>

#include "gpu_brake.hpp"
#include "weights.hpp"

namespace fashion_mnist::gpu {

Gradients::Gradients(Replica& replica, const Options& options, std::optional<lockstep::LogicalShards> shards,
                     lockstep::Wire wire, cudaStream_t stream)
    : options_{&options}, stream_{stream} {
  if (shards) {
    by_shard_.emplace(replica, kWeightCount, *shards, stream);
    return;
  }
  // Unlike replica.all_reduce, buckets wait for the other hosts only in their first step.
  plain_.emplace(replica, std::vector{kWeightCount}, lockstep::BucketOptions{.wire = wire}, stream);
}

lockstep::DeviceSpan<const float> Gradients::of(Model& model, const lockstep::DataBatch<Sample>& batch,
                                                std::size_t examples) {
  // Scaled by the size of the whole batch, the replicas' gradients sum to its mean, however it was split.
  const float scale = 1.0F / static_cast<float>(examples);
  if (by_shard_) {
    for (const auto& micro : batch.micro_batches()) {
      // The same numbers on whichever replica has this shard, and after a restart.
      lockstep::Philox dropout{options_->seed, batch.global_step, micro.shard};
      const auto term = by_shard_->term(micro.shard);
      slow_down(options_->slow_down, stream_, [&] { model.accumulate(micro.on_device, scale, term, &dropout); });
    }
    return by_shard_->all_reduce();
  }

  slow_down(options_->slow_down, stream_, [&] { model.backward(batch.on_device, scale, plain_->flat()); });
  plain_->ready(0);
  plain_->wait();
  return plain_->flat();
}

}  // namespace fashion_mnist::gpu
