// The collectives of a sharded model, which run beside the trainer's own work.
#pragma once

#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Calls that have been started on the background thread, or on a side stream. Declare it after their memory.
class UnitCalls {
 public:
  explicit UnitCalls(ErasedDevice& device) : device_{&device} {}

  /// Collective. Units are often of one size, so the replicas compare the number too, in the place of a root.
  void start(Collective kind, RawSpan values, std::size_t unit) {
    if (values.count == 0 || device_->replica().size() == 1) return;
    Request call = device_->request_on(values, kind, sum, static_cast<int>(unit));
    call.purpose = Purpose::sharded_model;
    if (device_->is_host()) {
      on_host_.push_back(
          run_in_background(device_->replica(), [replica = device_->replica(), call] { replica.execute(call); }));
    } else {
      CallGroup group;
      group.append(call, true);
      device_->start(group);
      has_started_on_device_ = true;
    }
  }

  /// Work that comes after this sees the results of all.
  void wait() {
    if (std::exchange(has_started_on_device_, false)) device_->wait();
    for (; !on_host_.empty(); on_host_.pop_back()) on_host_.back().wait();  // the first wait covers all
  }

 private:
  ErasedDevice* device_;
  bool has_started_on_device_ = false;
  std::vector<PendingHostGroup> on_host_;
};

}  // namespace lockstep::detail
