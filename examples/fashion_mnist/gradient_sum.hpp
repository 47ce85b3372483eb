// Summing the gradients over the replicas, in the form that --wire asks for.
#pragma once

#include <lockstep/core/wire.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <optional>
#include <span>
#include <vector>

#include "replica.hpp"

namespace fashion_mnist {

/// Sums a buffer of gradients in place. Making one and calling it are collective.
class GradientSum {
 public:
  GradientSum(Replica& replica, std::span<float> gradients, lockstep::Wire wire)
      : replica_{&replica}, gradients_{gradients} {
    if (wire == lockstep::Wire::exact) return;
    // Most of this model is its first layer, whose gradient comes last. With little to overlap, one tensor will do.
    buckets_.emplace(replica, std::vector{gradients}, lockstep::BucketOptions{.wire = wire});
  }

  void operator()() {
    if (buckets_) {
      buckets_->ready(0);
      buckets_->wait();
    } else {
      replica_->all_reduce(gradients_);
    }
  }

 private:
  Replica* replica_;
  std::span<float> gradients_;
  std::optional<lockstep::GradientBuckets<float>> buckets_;
};

}  // namespace fashion_mnist
