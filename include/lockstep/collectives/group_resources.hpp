// What a worker's replicas share in one group.
#pragma once

#include <cstddef>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

class GroupEndpoint;
struct GroupResources;

/// The interface that allocates memory which the other workers of a host can map.
class SharedAllocator {
 public:
  SharedAllocator() = default;
  SharedAllocator(const SharedAllocator&) = delete;
  SharedAllocator& operator=(const SharedAllocator&) = delete;
  virtual ~SharedAllocator() = default;

  /// Collective. Returns null where private memory must do, or does as well.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(GroupEndpoint& endpoint, std::size_t bytes) = 0;

  /// Collective over `parent`, whose allocator this is: gives a new `group` its allocator, and its workspace where that
  /// is shared. `group` is null on all but each worker's first replica in it. `ranks` are its members' in `parent`.
  /// @throws Error, on this replica alone.
  virtual void share_with(const ErasedReplica& parent, GroupResources* group, std::span<const int> ranks) const = 0;
};

/// What the replicas of one worker have in common in one group, or in one generation of the whole job.
struct GroupResources {
  /// `machine` is what the tuning needs besides the topology.
  GroupResources(Topology layout, std::size_t own_worker, const TuningInputs& machine)
      : topology{std::move(layout)}, worker{own_worker}, tuning_inputs{machine} {
    tuning_inputs.members = host().ranks.size();
    tuning_inputs.hosts = topology.hosts().size();
    tuning = tune(tuning_inputs);
  }

  [[nodiscard]] const Topology::Host& host() const { return topology.host_of_worker(worker); }
  [[nodiscard]] bool spans_hosts() const { return topology.hosts().size() > 1; }

  /// Whether some host has several workers.
  [[nodiscard]] bool shares_memory() const { return topology.hosts().size() < topology.workers().size(); }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return SharedWorkspace::bytes_for(host().ranks.size(), tuning, spans_hosts());
  }

  /// The last step: a private workspace unless it has a shared one, and a leader's way to the other hosts.
  void complete(std::shared_ptr<InterHostTransport> way, Health& health) {
    if (!workspace) workspace = allocate_private(workspace_bytes());
    transport = std::move(way);
    if (!spans_hosts() || host().workers.front() != worker) return;
    inter_host = transport->connect_leader({&topology, topology.place(host().ranks.front()).host, &health}, tuning);
  }

  Topology topology;
  std::size_t worker;
  TuningInputs tuning_inputs;
  Tuning tuning;
  std::shared_ptr<std::byte> workspace;
  std::shared_ptr<InterHostTransport> transport;   ///< If the job has several workers.
  std::unique_ptr<InterHostOperation> inter_host;  ///< If this worker holds a leader, and there are other hosts.
  std::unique_ptr<SharedAllocator> allocator;      ///< If it `shares_memory`.
};

/// The resources of a job that is one process.
[[nodiscard]] inline std::unique_ptr<GroupResources> make_thread_group(const Settings& settings, int cores) {
  auto group = std::make_unique<GroupResources>(
      Topology{{{.address = "", .replicas = settings.replicas}}}, 0,
      TuningInputs{
          .crowded = settings.replicas > cores, .segment = settings.segment_bytes, .algorithm = settings.algorithm});
  group->workspace = allocate_private(group->workspace_bytes());
  return group;
}

}  // namespace lockstep::detail
