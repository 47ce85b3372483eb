// The options of a sharded LibTorch module.
#pragma once

#include <lockstep/train/model_units.hpp>
#include <string>
#include <vector>

namespace lockstep {

/// How a `TorchShardedModel` cuts its module and spreads it. The same on all replicas.
struct TorchShardOptions {
  /// The submodules that are gathered one at a time, by their names in `named_modules()`. "blocks.*" stands for each
  /// child of "blocks". None may be inside another. All other parameters, and any that units share, stay whole.
  std::vector<std::string> units{};

  /// As for a `ShardedModel`.
  ShardOptions sharding{};

  /// @name As in `TorchOptions`.
  /// @{
  bool broadcast_buffers = true;
  std::vector<std::string> local_buffers{};
  bool check_drift = true;  ///< Between the copies, if `sharding.shards` makes several.
  /// @}
};

}  // namespace lockstep
