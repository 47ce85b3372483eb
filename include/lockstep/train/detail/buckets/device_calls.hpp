// The collectives of gradient buckets on a device with streams.
#pragma once

#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/detail/buckets/calls.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <lockstep/train/detail/buckets/layout.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// `BucketCalls` on a side stream. A bucket is one aligned call, on its own memory or on a *staged* copy. But adopted
/// tensors that are all-reduced as they are need no copy: those are a group with a call for each, since neighbours may
/// be separate allocations.
///
/// A mean of floats is scaled here and sent as a sum, since NCCL's average rules out its fastest algorithms.
class DeviceBucketCalls final : public BucketCalls {
 public:
  /// Collective. `kind` is `all_reduce` or `reduce_scatter`. One allocation is given as one tensor, with its padding.
  DeviceBucketCalls(ErasedDevice& device, const BucketPlan& plan, Collective kind)
      : device_{&device}, wire_type_{plan.wire == Wire::bf16 ? ElementType::bfloat16 : device.type()} {
    const std::size_t replicas = device.replica().size();
    const bool scales = plan.op == mean && is_float(device.type());
    const Op op = scales ? sum : plan.op;
    factor_ = scales ? 1 / static_cast<double>(replicas) : 1;
    // After a reduce-scatter there is less to scale, but a sum of fp16 could overflow.
    scales_last_ = kind == Collective::reduce_scatter && device.type() != ElementType::float16;

    const Concatenation all{plan.tensors, device.element_size()};
    if (!plan.is_one_allocation && plan.wire == Wire::exact && kind == Collective::all_reduce) {
      add_tensors_in_place(plan, all, op);
      return;
    }
    const auto in_place = [&](Shard range) { return plan.wire == Wire::exact ? all.whole(range) : RawSpan{}; };
    std::size_t staged = 0;
    for (const Shard range : plan.buckets) staged += in_place(range).count == 0 ? range.count : 0;
    staging_ = device.allocate_bytes(staged * size_of(wire_type_));

    std::byte* next = staging_.get();
    for (const Shard range : plan.buckets) {
      const Shard own = kind == Collective::all_reduce ? range : share_of(range, device.replica().rank(), replicas);
      Bucket& bucket = buckets_.emplace_back(Bucket{.inputs = all.pieces(range), .results = all.pieces(own)});
      RawSpan sent = in_place(range);
      if (sent.count == 0) {
        sent = {std::exchange(next, next + (range.count * size_of(wire_type_))), range.count};
        bucket.staged_inputs = {sent.data, all.filled(range).count};
        bucket.staged_results = {sent.data + ((own.offset - range.offset) * size_of(wire_type_)),
                                 all.filled(own).count};
      }
      bucket.calls.append({.kind = kind,
                           .type = wire_type_,
                           .op = op,
                           .data = sent.data,
                           .count = sent.count,
                           .purpose = Purpose::bucket,
                           .label = plan.number},
                          true);
    }
  }

  void start(std::size_t index) override {
    const Bucket& bucket = buckets_[index];
    if (bucket.is_staged()) {
      device_->pack(bucket.inputs, bucket.staged_inputs, wire_type_, factor_);
    } else if (factor_ != 1 && !scales_last_) {
      device_->scale(bucket.inputs, factor_);
    }
    if (!bucket.calls.requests().empty()) device_->start(bucket.calls);
  }

  void abandon() override { device_->wait(); }

  void finish() override {
    device_->wait();
    for (const Bucket& bucket : buckets_) {
      if (bucket.is_staged()) {
        device_->unpack(bucket.staged_results, wire_type_, bucket.results);
      } else if (factor_ != 1 && scales_last_) {
        device_->scale(bucket.results, factor_);
      }
    }
  }

 private:
  struct Bucket {
    std::vector<RawSpan> inputs{};
    std::vector<RawSpan> results{};  ///< The part of those that this replica gets.
    RawSpan staged_inputs{};
    RawSpan staged_results{};
    CallGroup calls{};

    [[nodiscard]] bool is_staged() const noexcept { return staged_inputs.count != 0; }
  };

  /// A tensor goes whole, with the bucket that it starts in.
  void add_tensors_in_place(const BucketPlan& plan, const Concatenation& all, Op op) {
    std::size_t left = plan.tensors.size();
    for (const Shard range : plan.buckets) {
      Bucket& bucket = buckets_.emplace_back();
      for (; left != 0 && all.starts()[left - 1] >= range.offset; --left) {
        if (plan.tensors[left - 1].count == 0) continue;
        bucket.inputs.push_back(plan.tensors[left - 1]);
        Request call = device_->request_on(bucket.inputs.back(), Collective::all_reduce, op);
        call.purpose = Purpose::bucket;
        call.label = plan.number;
        bucket.calls.append(call, true);
      }
    }
  }

  ErasedDevice* device_;
  ElementType wire_type_;
  double factor_ = 1;
  bool scales_last_ = false;
  std::shared_ptr<std::byte> staging_;
  std::vector<Bucket> buckets_;
};

}  // namespace lockstep::detail
