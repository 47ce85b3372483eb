// The all-gathers of a sharded update on a device with streams.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/buckets/calls.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One aligned all-gather for each bucket of weights. The trainer's weights have no padding, and may be in pieces or
/// misaligned; such buckets take turns in one staging buffer.
class DeviceGatherCalls final : public BucketCalls {
 public:
  /// Collective.
  DeviceGatherCalls(ErasedDevice& device, const Concatenation& weights, std::span<const Shard> buckets)
      : device_{&device} {
    std::size_t most = 0;
    for (const Shard range : buckets) most = std::max(most, weights.whole(range).count == 0 ? range.count : 0);
    staging_ = device.allocate_bytes(most * device.element_size());
    for (const Shard range : buckets) {
      Bucket& bucket = buckets_.emplace_back();
      RawSpan sent = weights.whole(range);
      if (sent.count == 0) {
        sent = {staging_.get(), range.count};
        const Shard own = share_of(range, device.replica().rank(), device.replica().size());
        bucket.own = weights.pieces(own);
        bucket.staged_own = device.subspan(sent, own.offset - range.offset, weights.filled(own).count);
        bucket.all = weights.pieces(range);
      }
      bucket.calls.append(device.request_on(sent, Collective::all_gather), true);
    }
  }

  void start(std::size_t index) override {
    const Bucket& bucket = buckets_[index];
    if (!bucket.all.empty()) {
      empty_staging();
      device_->pack(bucket.own, bucket.staged_own, device_->type(), 1);
      staged_ = &bucket;
    }
    device_->start(bucket.calls);
  }

  void abandon() override {
    staged_ = nullptr;
    device_->wait();
  }

  void finish() override {
    empty_staging();
    device_->wait();
  }

 private:
  /// Only a bucket that is staged has more than its `calls`.
  struct Bucket {
    std::vector<RawSpan> own;
    RawSpan staged_own;
    std::vector<RawSpan> all;
    CallGroup calls;
  };

  void empty_staging() {
    const Bucket* const bucket = std::exchange(staged_, nullptr);
    if (bucket == nullptr) return;
    device_->wait();
    device_->unpack({staging_.get(), elements_of(bucket->all)}, device_->type(), bucket->all);
  }

  ErasedDevice* device_;
  std::shared_ptr<std::byte> staging_;
  std::vector<Bucket> buckets_;
  const Bucket* staged_ = nullptr;
};

}  // namespace lockstep::detail
