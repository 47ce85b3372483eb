// What --reproducible changes in a step.
#pragma once

#include <cstdint>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <span>

#include "model.hpp"
#include "replica.hpp"

namespace fashion_mnist {

/// Gradients and losses by logical shard, so that their bits do not depend on the replicas.
class ShardGradients {
 public:
  /// Collective, like the next.
  ShardGradients(Replica& replica, lockstep::LogicalShards shards, std::uint64_t seed);

  /// The gradient of the whole batch's mean loss, with dropout. It lasts until the next call.
  [[nodiscard]] std::span<const float> of(Model& model, const lockstep::DataBatch<Example>& batch, double slow_down);

  /// The summed loss of this replica's shards since the last call. The replicas' add up without rounding.
  [[nodiscard]] double take_loss();

 private:
  std::uint64_t seed_;
  lockstep::ReproducibleSum<float> gradients_;
  double loss_ = 0;
};

}  // namespace fashion_mnist
