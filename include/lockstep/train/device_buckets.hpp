// The collectives of gradient buckets on a device with streams.
#pragma once

#include <cstddef>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/float16.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A bucket is one group. Adopted tensors are never joined, since neighbours may be separate allocations.
template <class T, class D, Wire W>
class DeviceBuckets {
  static_assert(W != Wire::int8, "lockstep: NCCL cannot sum block-scaled integers; on a GPU, use Wire::bf16");

 public:
  using Span = DeviceSpan<T>;
  using Stream = typename D::Stream;

  /// Collective.
  template <Replica R>
  DeviceBuckets(R& replica, const std::vector<Span>& tensors, const std::vector<Shard>& buckets, Op op,
                bool is_one_allocation, Stream stream)
      : device_{&replica.device()}, stream_{stream} {
    if constexpr (W == Wire::bf16) halves_ = allocate<bf16>(replica, elements_of(tensors));
    std::size_t place = 0;
    for (const Shard range : buckets) {
      Bucket& bucket = buckets_.emplace_back();
      const auto own = std::span{tensors}.subspan(range.offset, range.count);
      const std::size_t count = elements_of(own);
      bucket.tensors =
          is_one_allocation ? std::vector{Span{own.front().data(), count}} : std::vector(own.begin(), own.end());
      if constexpr (W == Wire::bf16) {
        bucket.halves = device_span(halves_).subspan(std::exchange(place, place + count), count);
        bucket.calls.all_reduce(bucket.halves, op);
      } else {
        for (const Span tensor : bucket.tensors) bucket.calls.all_reduce(tensor, op);
      }
    }
  }

  [[nodiscard]] Stream stream() const noexcept { return stream_; }

  /// From now on, bucket `i` is `groups[i]`. Only for `Wire::exact`.
  void replace_calls(const std::vector<CallGroup>& groups) {
    buckets_.resize(groups.size());
    for (std::size_t index = 0; index < groups.size(); ++index) buckets_[index].calls = groups[index];
  }

  void zero(Span tensor) { DeviceAccess::zero(*device_, tensor, stream_); }

  void start(std::size_t index) {
    const Bucket& bucket = buckets_[index];
    if constexpr (W == Wire::bf16) device_->pack(bucket.tensors, bucket.halves, 1, stream_);
    last_ = DeviceAccess::start(*device_, bucket.calls, stream_);
  }

  void settle() {
    if (last_) last_->wait(stream_);
  }

  void finish() {
    settle();
    if constexpr (W == Wire::bf16) {
      for (const Bucket& bucket : buckets_) device_->unpack(bucket.halves, bucket.tensors, 1, stream_);
    }
  }

 private:
  struct Bucket {
    std::vector<Span> tensors;
    DeviceSpan<bf16> halves;
    CallGroup calls;
  };

  D* device_;
  Stream stream_;
  typename D::template Buffer<bf16> halves_;
  std::vector<Bucket> buckets_;
  std::optional<decltype(DeviceAccess::start(std::declval<D&>(), std::declval<const CallGroup&>(), Stream{}))> last_;
};

}  // namespace lockstep::detail
