// Keeping lockstep's own cudaMalloc and cudaFree away from the launches of a process's other replicas.
#pragma once

#include <atomic>
#include <cstdint>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <tuple>

namespace lockstep::detail {

/// A lock of one process that any number of launches hold at once, or any number of allocations. An allocation may wait
/// for a kernel that has been launched, and meanwhile keep that kernel's peer from launching. A `LocalBarrier` prevents
/// that only among the replicas of one group.
///
/// Nobody waits for it for longer than the liveness limit, since a launch may itself need the replica that allocates.
class AllocationGate {
  struct Leave {
    void operator()(std::atomic<int>* holders) const noexcept { holders->fetch_sub(1); }
  };

 public:
  using Hold = std::unique_ptr<std::atomic<int>, Leave>;

  [[nodiscard]] Hold launching(const GpuReplicaContext& replica) {
    return enter(replica, launches_, [this] { return allocations_.load() == 0; });
  }

  [[nodiscard]] Hold allocating(const GpuReplicaContext& replica) {
    return enter(replica, allocations_, [this] { return launches_.load() == 0 && unmatched_.empty(); });
  }

  /// For one that is `launching`. A message within the process keeps allocations out until both ends are launched.
  void note_launched(const GpuReplicaContext& replica, std::span<const PointToPoint> messages) {
    const std::scoped_lock lock{mutex_};
    for (const PointToPoint& message : messages) {
      if (message.count == 0 || !replica.is_local(message.peer)) continue;
      const std::uint64_t group = replica.topology().id();
      const Lane lane =
          message.is_send() ? Lane{group, replica.rank(), message.peer} : Lane{group, message.peer, replica.rank()};
      if ((unmatched_[lane] += message.is_send() ? 1 : -1) == 0) unmatched_.erase(lane);
    }
  }

 private:
  using Lane = std::tuple<std::uint64_t, int, int>;  // group, sender, receiver

  [[nodiscard]] Hold enter(const GpuReplicaContext& replica, std::atomic<int>& holders, const auto& is_open) {
    Hold hold;
    if (replica.settings().replicas == 1) return hold;
    static_cast<void>(replica.wait_until(replica.settings().liveness_timeout, [&] {
      const std::scoped_lock lock{mutex_};
      if (!is_open()) return false;
      holders.fetch_add(1);
      hold.reset(&holders);
      return true;
    }));
    return hold;
  }

  std::mutex mutex_;
  std::atomic<int> launches_{0};
  std::atomic<int> allocations_{0};
  std::map<Lane, std::int64_t> unmatched_;  // sends less receives
};

}  // namespace lockstep::detail
