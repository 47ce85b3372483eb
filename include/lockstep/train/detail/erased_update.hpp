// `ShardedUpdate` with its types erased.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/slice.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The implementation of `ShardedUpdate`, which has the contracts.
class ErasedUpdate {
 public:
  struct Part {
    RawSpan weights;
    RawSpan gradients;
    std::size_t tensor = 0;
    std::size_t offset = 0;
    std::size_t place = 0;
  };

  /// `device` is that of the weights. `given` is one span for all tensors, or one for each.
  LOCKSTEP_DECL ErasedUpdate(std::unique_ptr<ErasedDevice> device, std::vector<WatchedSpan> given,
                             ErasedBuckets& buckets);
  ErasedUpdate(const ErasedUpdate&) = delete;
  ErasedUpdate& operator=(const ErasedUpdate&) = delete;
  LOCKSTEP_DECL ~ErasedUpdate();

  [[nodiscard]] std::span<const Part> parts() const noexcept { return parts_; }
  [[nodiscard]] std::size_t shard_size() const noexcept { return shard_size_; }
  [[nodiscard]] LOCKSTEP_DECL Slice slice() const;

  LOCKSTEP_DECL void assume_saved_order();
  LOCKSTEP_DECL void reduce();

  /// `update` gets the number of a part.
  LOCKSTEP_DECL void apply(FunctionRef<void(std::size_t)> update);

  /// This replica's reduced gradients, for `call`. @throws ConfigError unless that follows `reduce`.
  [[nodiscard]] LOCKSTEP_DECL std::span<const RawSpan> gradients_for(const char* call) const;

  /// Set from `reduce` until `apply`. Whoever skips a step clears it, so that the next `apply` needs its own `reduce`.
  [[nodiscard]] bool& is_reduced() noexcept { return is_reduced_; }

 private:
  LOCKSTEP_DECL void plan_on_host(std::span<const RawSpan> weights);
  LOCKSTEP_DECL void plan_on_device(std::span<const RawSpan> weights);
  LOCKSTEP_DECL void require_reduced(const char* call) const;
  [[nodiscard]] LOCKSTEP_DECL std::vector<RawSpan> weights_per_tensor(std::span<const RawSpan> given) const;
  LOCKSTEP_DECL void add_parts(Shard own, std::size_t tensor, std::span<const RawSpan> weights);

  std::unique_ptr<ErasedDevice> device_;
  std::vector<WatchedSpan> weights_;
  std::shared_ptr<UpdateLink> link_;
  ErasedBuckets* buckets_;
  std::vector<Part> parts_;
  std::vector<std::size_t> part_ends_;  // for each bucket
  std::vector<RawSpan> own_gradients_;
  std::vector<Shard> runs_;
  std::size_t total_ = 0;
  std::size_t shard_size_ = 0;
  bool is_reduced_ = false;
  std::unique_ptr<BucketCalls> gathers_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_update.ipp>
#endif
