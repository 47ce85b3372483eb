// `ReproducibleSum` with its types erased.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

class ReductionTree;
class TreeExchange;
class TreeGather;

/// The implementation of `ReproducibleSum`, which has the contracts.
class ErasedSum {
 public:
  /// `kernels` are those of the element type on the host, and null on a device.
  LOCKSTEP_DECL ErasedSum(std::unique_ptr<ErasedDevice> device, const KernelSet* kernels, Count count,
                          LogicalShards shards);
  ErasedSum(const ErasedSum&) = delete;
  ErasedSum& operator=(const ErasedSum&) = delete;
  LOCKSTEP_DECL ~ErasedSum();

  LOCKSTEP_DECL void assign(std::span<const std::size_t> bounds);
  LOCKSTEP_DECL void overlap(Count bucket_bytes);
  [[nodiscard]] LOCKSTEP_DECL RawSpan term(Count shard);
  LOCKSTEP_DECL void ready(Count first);
  [[nodiscard]] LOCKSTEP_DECL RawSpan all_reduce();

  /// The last step's sum, for `call`. @throws ConfigError unless that follows `all_reduce`.
  [[nodiscard]] LOCKSTEP_DECL RawSpan result_for(const char* call) const;

 private:
  /// Collective: plans the sum for `bounds_`, and allocates its buffers.
  LOCKSTEP_DECL void arrange();
  [[nodiscard]] LOCKSTEP_DECL std::size_t buffers() const;
  [[nodiscard]] RawSpan buffer(std::size_t level) const { return {bytes_.get() + (level * stride_), count_}; }
  [[nodiscard]] LOCKSTEP_DECL std::size_t latest_merges() const;
  LOCKSTEP_DECL void add_latest(Shard range);
  /// The last one that has not gone yet.
  [[nodiscard]] LOCKSTEP_DECL Shard next_bucket() const;
  /// Collective. On a device, the last of its work is left for `TreeGather::finish`.
  LOCKSTEP_DECL void sum_across_replicas(Shard range);
  LOCKSTEP_DECL void require_no_other_under_way() const;
  [[noreturn]] LOCKSTEP_DECL void refuse(const std::string& call) const;

  std::unique_ptr<ErasedDevice> device_;
  const KernelSet* kernels_;
  std::size_t count_ = 0;
  std::size_t shards_ = 0;
  std::vector<std::size_t> bounds_;  // each replica's first shard, and their number
  Shard own_;
  std::size_t bucket_ = 0;  // in elements; 0 without `overlap`
  std::unique_ptr<ReductionTree> local_;
  std::unique_ptr<TreeExchange> exchange_;
  std::unique_ptr<TreeGather> gather_;
  std::size_t stride_ = 0;            // in bytes
  std::shared_ptr<std::byte> bytes_;  // a stack of buffers, and then scratch memory

  std::size_t given_ = 0;   // terms in this step
  std::size_t height_ = 0;  // buffers in use
  std::size_t sent_ = 0;    // elements at the end, whose buckets have gone
  bool has_result_ = false;
  std::vector<std::byte*> terms_;
  std::shared_ptr<const void> under_way_;  // set from the last shard's first `ready` until `all_reduce`
  std::vector<PendingHostGroup> pending_;  // last, so that they are waited for first
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_sum.ipp>
#endif
