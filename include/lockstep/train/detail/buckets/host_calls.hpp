// The collectives of gradient buckets in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/fused_calls.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/detail/buckets/calls.hpp>
#include <lockstep/train/detail/buckets/layout.hpp>
#include <lockstep/train/detail/residuals.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace lockstep::detail {

/// `BucketCalls` on the replica's background thread. Tensors that lie end to end are one call. The rest are reduced
/// where they are, but for the small ones, which `run_group` packs.
class HostBucketCalls final : public BucketCalls {
 public:
  /// Collective.
  HostBucketCalls(const ErasedDevice& device, const BucketPlan& plan)
      : replica_{device.replica()}, wire_{plan.wire}, format_{plan.format}, number_{plan.number} {
    // Compressed bits depend on where calls begin, and must not depend on where the heap put the tensors.
    const std::vector<std::uint8_t> joins =
        plan.is_one_allocation || plan.wire != Wire::exact
            ? std::vector<std::uint8_t>(plan.tensors.size(), plan.is_one_allocation ? 1 : 0)
            : joins_of(device, plan.tensors);
    if (feeds_back(plan.wire)) residuals_ = claim_residuals(plan.tensors);

    for (const Shard bucket : plan.buckets) {
      std::vector<Request>& calls = calls_.emplace_back();
      for (std::size_t index = bucket.offset; index < bucket.offset + bucket.count; ++index) {
        if (!calls.empty() && joins[index] != 0) {
          calls.back().count += plan.tensors[index].count;
        } else {
          calls.push_back(device.request_on(plan.tensors[index], Collective::all_reduce, plan.op));
        }
      }
    }
    mark_calls();
    pending_.reserve(plan.buckets.size());
  }

  /// Bucket `i` is `groups[i]`.
  HostBucketCalls(const ErasedDevice& device, std::span<const CallGroup> groups) : replica_{device.replica()} {
    replace(groups);
  }

  /// From now on bucket `i` is `groups[i]`, which covers its elements in their order. The wire and the residuals stay.
  void replace(std::span<const CallGroup> groups) {
    pending_.clear();
    calls_.clear();
    for (const CallGroup& group : groups) calls_.emplace_back(group.requests().begin(), group.requests().end());
    mark_calls();
  }

  void start(std::size_t bucket) override {
    pending_.push_back(run_in_background(replica_, [this, bucket] { run_group(calls_[bucket], replica_); }));
  }

  void abandon() override { pending_.clear(); }

  void finish() override {
    for (std::size_t bucket = pending_.size(); bucket-- > 0;) pending_[bucket].wait();  // the first wait covers all
    pending_.clear();
  }

 private:
  /// For each tensor, whether it starts where the one before ends, on every replica.
  [[nodiscard]] static std::vector<std::uint8_t> joins_of(const ErasedDevice& device,
                                                          std::span<const RawSpan> tensors) {
    const ErasedReplica& replica = device.replica();
    const std::size_t count = tensors.size();
    std::vector<std::uint8_t> all(count * replica.size());
    for (std::size_t index = 1; index < count; ++index) {
      const RawSpan end = device.subspan(tensors[index - 1], tensors[index - 1].count, 0);
      all[(replica.rank() * count) + index] = end.data == tensors[index].data ? 1 : 0;
    }
    replica.gather_in_place(std::as_writable_bytes(std::span{all}), Purpose::make_buckets);
    std::vector<std::uint8_t> joins(count, 1);
    for (std::size_t place = 0; place < all.size(); ++place) {
      if (all[place] == 0) joins[place % count] = 0;
    }
    return joins;
  }

  /// Only the leader of a host that has others to talk to ever writes to these pages.
  [[nodiscard]] std::shared_ptr<std::byte> claim_residuals(std::span<const RawSpan> tensors) const {
    return Residuals::of(replica_)->claim(digest_of(tensors | std::views::transform(&RawSpan::count)),
                                          elements_of(tensors) * sizeof(float));
  }

  void mark_calls() {
    if (!number_) return;
    std::size_t place = 0;
    for (std::vector<Request>& calls : calls_) {
      for (Request& call : calls) {
        call.label = *number_;
        call.purpose = wire_ == Wire::exact ? Purpose::bucket : purpose_of(wire_);
        call.coding = {format_, residuals_ ? reinterpret_cast<float*>(residuals_.get()) + place : nullptr};
        place += call.count;
      }
    }
  }

  ErasedReplica replica_;
  Wire wire_ = Wire::exact;
  const WireFormat* format_ = nullptr;
  std::optional<std::uint32_t> number_;   // none for calls that are not of gradients
  std::shared_ptr<std::byte> residuals_;  // for error feedback
  std::vector<std::vector<Request>> calls_;
  std::vector<PendingHostGroup> pending_;  // last, so that they are waited for first
};

}  // namespace lockstep::detail
