// What --reproducible changes in a step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <span>
#include <vector>

#include "model.hpp"
#include "replica.hpp"

namespace fashion_mnist {

/// Gradients and losses by logical shard, so that their bits do not depend on the replicas. All calls are collective.
class ShardGradients {
 public:
  ShardGradients(Replica& replica, lockstep::LogicalShards shards, std::uint64_t seed);

  /// The gradient of the whole batch's mean loss, with dropout. It lasts until the next call.
  [[nodiscard]] std::span<const float> of(Model& model, const lockstep::DataBatch<Example>& batch, double slow_down);

  /// The summed loss of all batches since the last call.
  [[nodiscard]] double take_loss();

 private:
  std::uint64_t seed_;
  lockstep::ReproducibleSum<float> gradients_;
  lockstep::ReproducibleSum<double> loss_;
  lockstep::Shard own_shards_;
  std::vector<double> own_losses_;
};

}  // namespace fashion_mnist
