// Running a function on all the replicas of a worker.
#pragma once

#include <cstddef>
#include <deque>
#include <lockstep/base/config.hpp>
#include <lockstep/collectives/replica_groups.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/profile/profiler.hpp>
#include <lockstep/profile/status_lines.hpp>
#include <lockstep/strategy/detail/replica_contexts.hpp>
#include <lockstep/strategy/detail/replica_threads.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A worker's replicas in one group: what all strategies but `OneDevice` have in common.
class LocalReplicas {
 public:
  /// Collective, if the devices need connecting or there is a profile. `status` and `elastic` may be null.
  LOCKSTEP_DECL LocalReplicas(std::unique_ptr<GroupResources> group, const Settings& settings, Health& health,
                              const DeviceKind& kind, ProfileOptions profile, StatusLines* status,
                              ElasticState* elastic = nullptr);

  LocalReplicas(const LocalReplicas&) = delete;
  LocalReplicas& operator=(const LocalReplicas&) = delete;

  /// For a trace or a summary, calls that were made outside any `run` end as one.
  LOCKSTEP_DECL ~LocalReplicas();

  [[nodiscard]] std::string describe_devices() const { return devices_->describe(); }
  [[nodiscard]] std::string_view unprotected_traffic() const noexcept { return devices_->unprotected_traffic(); }
  [[nodiscard]] const Topology& topology() const noexcept { return group_->topology; }

  /// For a worker that leaves the job before this is destroyed.
  void drain() { devices_->drain(); }

  /// @name As in `Worker`.
  /// @{
  [[nodiscard]] std::span<const ReplicaSlot> slots() const noexcept { return slots_; }
  LOCKSTEP_DECL void run(Worker::Task task);
  LOCKSTEP_DECL void enter_only_replica();
  /// @}

 private:
  /// For calls that reduce nothing.
  [[nodiscard]] ErasedReplica erased_replica(std::size_t local_rank) {
    return ErasedReplica::of(groups_[local_rank].job());
  }

  std::unique_ptr<GroupResources> group_;
  WorkerContext worker_;
  ReplicaContexts contexts_;
  ReplicaThreads threads_;
  std::deque<ReplicaGroups> groups_;
  std::unique_ptr<DeviceSet> devices_;
  std::vector<ReplicaSlot> slots_;
};

/// The `Worker` of a strategy that has one group for life. `Parts` has the `LocalReplicas`, as `replicas`.
template <class Parts>
class FixedGroupWorker : public Worker {
 public:
  template <class... More>
  explicit FixedGroupWorker(const Options& options, const More&... more) : parts_{options, more...} {}

  [[nodiscard]] StrategyState<Parts>& parts() noexcept { return parts_; }

  [[nodiscard]] std::span<const ReplicaSlot> slots() override { return parts_->replicas.slots(); }

  bool run(Task task) override {
    parts_->replicas.run(task);
    return true;
  }

  void enter_only_replica() override { parts_->replicas.enter_only_replica(); }

 private:
  StrategyState<Parts> parts_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/strategy/impl/local_replicas.ipp>
#endif
