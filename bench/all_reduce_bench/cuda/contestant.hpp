// lockstep's all-reduce on GPU memory, in a form that can be timed and one that can be checked.
#pragma once

#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/device_span.hpp>
#include <span>

#include "all_reduce_bench/cuda/replica.hpp"
#include "all_reduce_bench/cuda/rounding.hpp"
#include "all_reduce_bench/replica_contestant.hpp"

namespace bench {

class GpuContestant final : public ReplicaContestant<GpuReplica> {
 public:
  GpuContestant(GpuReplica& replica, const Reduction& reduction, lockstep::DeviceSpan<std::byte> buffer,
                cudaStream_t stream)
      : ReplicaContestant{replica, reduction}, buffer_{buffer}, stream_{stream} {
    with_elements(buffer_.data(), buffer_.size(), [this](auto* values, std::size_t count) {
      group_.all_reduce(lockstep::device_span(values, count), op());
    });
  }

  /// The same as `enqueue`, as a group that the replicas agree on only once.
  void start_group() { replica().start(group_, stream_).wait(stream_); }

  /// The call that is timed.
  void enqueue() {
    with_elements(buffer_.data(), buffer_.size(), [this](auto* values, std::size_t count) {
      replica().all_reduce(lockstep::device_span(values, count), op(), stream_);
    });
  }

  /// The same call on the contents of `on_host`, which is as long as the GPU's buffer.
  void all_reduce(std::span<std::byte> on_host) override {
    replica().device().copy(on_host, buffer_, stream_);
    enqueue();
    replica().device().copy(buffer_, on_host, stream_);
    forgive_rounding(on_host, type(), op(), size());
  }

 private:
  lockstep::DeviceSpan<std::byte> buffer_;
  cudaStream_t stream_;
  lockstep::CallGroup group_;
};

}  // namespace bench
