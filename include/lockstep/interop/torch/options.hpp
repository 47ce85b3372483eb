// The options of the LibTorch wrapper.
#pragma once

#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// How a `TorchDataParallel` keeps its replicas together. The same on all replicas.
struct TorchOptions {
  /// As in `BucketOptions`.
  Count bucket_bytes = BucketOptions{}.bucket_bytes;

  /// Whether each backward pass ends by giving all replicas the chief's buffers, such as batch norm's running
  /// statistics.
  bool broadcast_buffers = true;

  /// As in `BucketOptions`, for the float gradients, real or complex. The others go as they are.
  std::optional<Wire> wire{};

  /// Buffers that are each replica's own, and are never sent or compared: by their names in `named_buffers()`, or by
  /// that of a submodule for all of its buffers.
  std::vector<std::string> local_buffers{};

  /// Whether the replicas compare their parameters' bits, in passes 1, 2, 4 and so on, and then in every 64th.
  bool check_drift = true;

  /// Turn this off where a `Recovery` of `tensors()` follows, which then sends the one copy of the parameters that a
  /// replica lacks. If they still differ in the first backward pass, `check_drift` throws.
  bool send_first_weights = true;
};

}  // namespace lockstep
