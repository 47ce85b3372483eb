// Running a function on all the replicas of a worker.
#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/profile/profiler.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/endpoint.hpp>
#include <lockstep/strategy/device_replica.hpp>
#include <lockstep/strategy/replica_threads.hpp>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What `Mirrored` and `MultiWorkerMirrored` have in common: a worker's replicas in one group.
template <Device D>
class LocalReplicas {
 public:
  using replica_type = DeviceReplica<D, GroupEndpoint>;

  LocalReplicas(std::unique_ptr<GroupResources> group, const Settings& settings, Health& health, Wishes wishes,
                StatusLines* status)
      : group_{std::move(group)},
        site_{&settings, &group_->topology, group_->worker, &health},
        profiler_{Profiler::make(site_, wishes, status)},
        threads_{*group_, settings, health},
        fleet_{site_} {
    for (int local_rank = 0; local_rank < settings.replicas; ++local_rank) {
      replicas_.emplace_back(endpoints_.emplace_back(*group_, local_rank, settings, health),
                             fleet_.device(replicas_.size()), health);
    }
    if constexpr (BringsItsOwnFleet<D>) {
      threads_.run([this](std::size_t index) { fleet_.connect(endpoints_[index]); });
    }
    if (profiler_) threads_.run([this](std::size_t index) { profiler_->start(index, company_of(index)); });
  }
  LocalReplicas(const LocalReplicas&) = delete;
  LocalReplicas& operator=(const LocalReplicas&) = delete;

  /// For a trace or a summary, calls that were made outside any `run` end as one.
  ~LocalReplicas() {
    if (!profiler_) return;
    try {
      if (profiler_->is_due()) run_each([](std::size_t /*index*/) {});
    } catch (const std::exception& error) {
      profiler_->give_up(error);
    }
    profiler_->finish();
  }

  [[nodiscard]] std::string describe_devices() const { return fleet_.describe(); }
  [[nodiscard]] const Topology& topology() const noexcept { return group_->topology; }

  /// For a worker that leaves the job before this is destroyed.
  void drain() { fleet_.drain(); }

  template <class F>
  auto run(F& function) {
    using Result = std::decay_t<std::invoke_result_t<F&, replica_type&>>;
    if constexpr (std::is_void_v<Result>) {
      run_each([&](std::size_t index) { function(replicas_[index]); });
    } else {
      std::vector<std::optional<Result>> slots(replicas_.size());
      run_each([&](std::size_t index) { slots[index].emplace(function(replicas_[index])); });
      std::vector<Result> results;
      results.reserve(slots.size());
      for (auto& slot : slots) results.push_back(std::move(*slot));
      return results;
    }
  }

  [[nodiscard]] replica_type& lone_replica() {
    if (replicas_.size() != 1) {
      throw ConfigError{text("replica() is for a worker with one replica, but this one has ", replicas_.size(),
                             ", and each needs a thread; use run(), or set the option replicas to 1")};
    }
    fleet_.enter(0);
    if (profiler_ && !site_.health->in_child()) profiler_->enter(0);
    return replicas_.front();
  }

 private:
  void run_each(const std::function<void(std::size_t)>& task) {
    const ReplicaThreads::Task whole = [&](std::size_t index) {
      fleet_.enter(index);
      if (profiler_) profiler_->enter(index);
      task(index);
      fleet_.end_run(index);
      // A call like any other, so a replica that returns early is a mismatch and not a hang.
      endpoints_[index].template execute_as<void>({.purpose = Purpose::end_of_run});
      if (profiler_) profiler_->collect(index, company_of(index));
    };
    try {
      threads_.run(whole);
    } catch (...) {
      // Now, because an exception that nobody catches runs no destructor.
      if (profiler_ && site_.health->failed() && !threads_.is_running()) profiler_->salvage(true);
      throw;
    }
  }

  [[nodiscard]] Company company_of(std::size_t index) {
    GroupEndpoint& endpoint = endpoints_[index];
    return {static_cast<std::size_t>(endpoint.rank()), static_cast<std::size_t>(endpoint.size()),
            [&endpoint](const Request& request) { endpoint.execute_as<void>(request); }};
  }

  std::unique_ptr<GroupResources> group_;
  Site site_;
  std::unique_ptr<Profiler> profiler_;  // null without a trace or a summary
  ReplicaThreads threads_;
  std::deque<GroupEndpoint> endpoints_;
  FleetOf<D> fleet_;
  std::deque<replica_type> replicas_;
};

}  // namespace lockstep::detail
