// The collectives of a sharded model, which run beside the trainer's own work.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Calls that have been started on the background thread, or on a side stream. Declare it after their memory.
class UnitCalls {
 public:
  explicit UnitCalls(ErasedDevice& device) : device_{&device} {}

  /// Collective: from now on the calls, which sum `largest` floats at most, go as the lossy `wire`.
  void compress(Wire wire, HostFormats formats, std::size_t largest) {
    if (device_->replica().size() == 1) return;
    if (device_->is_host()) {
      format_ = &formats(wire);
    } else {
      staging_ = device_->allocate_bytes(largest * sizeof(bf16));
    }
  }

  /// Collective. Units are often of one size, so the replicas compare the number too. A wire
  /// with error feedback needs `residuals`.
  void start(Collective kind, RawSpan values, std::size_t unit, float* residuals = nullptr) {
    if (values.count == 0 || device_->replica().size() == 1) return;
    Request call = device_->request_on(values, kind, sum);
    call.label = static_cast<std::uint32_t>(unit);
    call.purpose = Purpose::sharded_model;
    if (device_->is_host()) {
      call.coding = {format_, residuals};
      on_host_.push_back(
          run_in_background(device_->replica(), [replica = device_->replica(), call] { replica.execute(call); }));
    } else {
      if (staging_) stage(call);
      CallGroup group;
      group.append(call, true);
      device_->start(group);
      has_started_on_device_ = true;
    }
  }

  /// Work that comes after this sees the results of all.
  void wait() {
    if (std::exchange(has_started_on_device_, false)) device_->wait();
    if (result_.count != 0)
      device_->unpack(staged_result_, ElementType::bfloat16, std::array{std::exchange(result_, {})});
    for (; !on_host_.empty(); on_host_.pop_back()) on_host_.back().wait();  // the first wait covers all
  }

 private:
  /// Moves `call` to a copy in bf16, once the call before has left that memory.
  void stage(Request& call) {
    wait();
    const RawSpan values{static_cast<std::byte*>(call.data), call.count};
    device_->pack(std::array{values}, {staging_.get(), values.count}, ElementType::bfloat16, 1);
    const Shard own = call.kind == Collective::all_reduce
                          ? Shard{.count = values.count}
                          : even_shard(values.count, device_->replica().size(), device_->replica().rank());
    result_ = device_->subspan(values, own.offset, own.count);
    staged_result_ = {staging_.get() + (own.offset * sizeof(bf16)), own.count};
    call.type = ElementType::bfloat16;
    call.data = staging_.get();
  }

  ErasedDevice* device_;
  const WireFormat* format_ = nullptr;
  std::shared_ptr<std::byte> staging_;
  RawSpan staged_result_{};
  RawSpan result_{};  // where `wait` puts that
  bool has_started_on_device_ = false;
  std::vector<PendingHostGroup> on_host_;
};

}  // namespace lockstep::detail
