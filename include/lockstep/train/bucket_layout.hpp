// The options of gradient buckets.
#pragma once

#include <cstddef>
#include <lockstep/core/element.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <optional>

namespace lockstep {

/// How `GradientBuckets` groups and reduces its tensors. The same on all replicas.
struct BucketOptions {
  /// The most that a bucket takes, up to 2^62; 0 stands for 4 MiB on the host and 25 MiB on a GPU. On the host, a
  /// larger tensor is a bucket of its own, and the last bucket to go, whose time cannot be hidden, takes a quarter. On
  /// a GPU, buckets are cut at multiples of 128 elements a replica, within tensors too, and the first takes a 25th.
  Count bucket_bytes = 0;

  /// `sum` suits gradients that were scaled by the size of the global batch.
  Op op = sum;

  /// Whether a tensor that a replica never marked ready in a step counts as zeroes there. If not, that is an error.
  bool allow_unused = false;

  /// What the gradients are sent as. If it is not set, the buckets' template argument `W` decides, which is `exact`
  /// unless given. Only a sum or a mean of floats can be compressed, and on a GPU only to `bf16`.
  std::optional<Wire> wire{};
};

}  // namespace lockstep
