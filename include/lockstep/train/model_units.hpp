// What a ShardedModel is made of, and its options.
#pragma once

#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/slice.hpp>
#include <string>
#include <vector>

namespace lockstep {

/// One tensor of a `ShardedModel`'s weights.
struct NamedShape {
  std::string name;  ///< As for a `TensorList`.
  Axes shape;        ///< Row-major.
};

/// Tensors that are gathered together, such as those of one transformer block.
struct ModelUnit {
  std::vector<NamedShape> tensors;  ///< They lie end to end in the unit's memory.

  /// For a unit that a pass uses in several places, such as an embedding that is also the output layer. Every replica
  /// keeps all its weights and gradients, and those are reduced once a step.
  bool is_tied = false;
};

/// How a `ShardedModel` is spread. The same on all replicas.
struct ShardOptions {
  /// Whether every replica keeps all weights (ZeRO-2), or only its shard of them (ZeRO-3).
  bool keep_weights = false;

  /// How many replicas share one copy of the model; with 0, all. It must divide their number. The replicas of a host
  /// are taken together, so `replica.host_size()` shards within each host, and replicates between hosts.
  Count shards = 0;

  /// What float gradients are sent as, as for `GradientBuckets`; weights go exactly. Within one copy of the model,
  /// `int8` and `int4` stand for `bf16`, since their residuals would be as large as the model.
  Wire wire = Wire::exact;
};

}  // namespace lockstep
