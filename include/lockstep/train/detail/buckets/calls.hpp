// The interface to the collectives of a list of buckets.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// The collectives of each bucket, which run beside the trainer's own work.
class BucketCalls {
 public:
  BucketCalls() = default;
  BucketCalls(const BucketCalls&) = delete;
  BucketCalls& operator=(const BucketCalls&) = delete;
  virtual ~BucketCalls() = default;

  virtual void start(std::size_t bucket) = 0;

  /// Waits for what was started and drops the results. Call it before throwing, since a handler may free the tensors.
  virtual void abandon() = 0;

  /// Waits for all buckets.
  virtual void finish() = 0;
};

}  // namespace lockstep::detail
