// A barrier among a group's replicas in one process, which a failure breaks.
#pragma once

#include <atomic>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>

namespace lockstep::detail {

/// A barrier of a group's local replicas, passed before and after every launch. Without it, one GPU's kernel can wait
/// for another's, whose thread is held up by a CUDA call, such as the user's `cudaFree`, that waits for the first.
class LocalBarrier {
 public:
  void arrive_and_wait(const GpuReplicaContext& replica) {
    const auto replicas = static_cast<std::uint64_t>(replica.local_size());
    if (replicas == 1) return;
    const std::uint64_t all_here = ((arrivals_.fetch_add(1) / replicas) + 1) * replicas;
    const auto stall = replica.stalls_before([&] { return arrivals_.load() >= all_here; });
    if (!stall) return;
    replica.fail(Failure::Kind::timeout,
                 text(replica.name(), " has waited for ", stall->limit(),
                      " for the other replicas of its process to reach a call on the GPU",
                      replica.topology().in_group(), ". If they are only slow, raise ", stall->setting(),
                      "; if they may be making other calls, leave the option gpu.check_calls on to have those named."));
  }

 private:
  std::atomic<std::uint64_t> arrivals_{0};
};

}  // namespace lockstep::detail
