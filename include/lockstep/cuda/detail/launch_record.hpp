// What the watchdog knows of a launch, and of the group that it belongs to.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/detail/wait_graph.hpp>
#include <lockstep/cuda/detail/nccl_communicator.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace lockstep::detail {

/// The state of one replica in one group that other threads use. They may be detached, so they share its ownership.
struct WatchedGroup {
  explicit WatchedGroup(const Topology& members) : topology{&members} {}

  const Topology* topology;  ///< Not for a thread that may be detached.
  NcclCommunicator communicator;
  std::atomic<std::uint64_t> compared_starts{0};    ///< As in `StartLog`.
  std::atomic<std::uint64_t> ended_collectives{0};  ///< As in `LaunchRecord`.
};

/// One launch, without its data.
struct LaunchRecord {
  Descriptor call{};
  std::shared_ptr<WatchedGroup> group{};
  std::uint64_t start = 0;       ///< Its number in the group's `StartLog`, if it is there.
  std::uint64_t collective = 0;  ///< Its number among the launches that all of the group make; 0 for messages.

  /// Whether it ends nowhere before all its replicas have begun it, and everywhere soon after. A message or the user's
  /// own call may only send, and a graph goes on after its collectives.
  [[nodiscard]] bool is_mutual() const noexcept {
    return collective != 0 && call.purpose != Purpose::native_call && call.purpose != Purpose::replay;
  }

  [[nodiscard]] std::string name() const { return describe(call) + group->topology->in_group(); }
};

/// The report of a GPU whose `oldest` launch, a mutual one, holds up all later ones in the replica's `groups`.
[[nodiscard]] inline Wait wait_in(const LaunchRecord& oldest, int job_rank,
                                  std::span<const std::shared_ptr<WatchedGroup>> groups) {
  // Launches are not numbered as calls on the host are, so to the search for cycles these are other groups.
  const auto id_of = [](const WatchedGroup& group) { return group.topology->id() | (std::uint64_t{1} << 63U); };
  Wait wait{.rank = job_rank,
            .name = text("the GPU of ", oldest.group->topology->job().replica_name(job_rank)),
            .group = id_of(*oldest.group),
            .needs = {{.number = oldest.collective, .call = oldest.name()}}};
  for (const auto& group : groups) {
    wait.entered.push_back(
        {id_of(*group), group == oldest.group ? oldest.collective : group->ended_collectives.load()});
  }
  return wait;
}

/// A worker of `group` that has left the job, by its number in the job.
[[nodiscard]] inline std::optional<std::size_t> departed_member(const Health& health, const Topology& group) {
  const auto departure = health.departure();
  if (!departure) return std::nullopt;
  if (group.is_job()) return static_cast<std::size_t>(departure->worker);
  for (std::size_t worker = 0; worker < group.workers().size(); ++worker) {
    const std::size_t in_job = group.job_worker(group.first_rank(worker));
    if (health.has_left(in_job)) return in_job;
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
