// From a cluster whose workers have found each other to a group that can run collectives.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/cores.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/common_settings.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/host_allocator.hpp>
#include <lockstep/net/host_links.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/tcp_channel.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The cores that the job has on `machine`. A launcher may have bound each worker to cores of its own, so their masks
/// are taken together.
[[nodiscard]] inline std::size_t cores_on(std::span<const WorkerInfo> infos, std::uint64_t machine) {
  std::vector<std::uint64_t> cores;
  for (const WorkerInfo& info : infos) {
    if (info.machine != machine) continue;
    cores.resize(std::max(cores.size(), info.cores.size()));
    for (std::size_t word = 0; word < info.cores.size(); ++word) cores[word] |= info.cores[word];
  }
  std::size_t count = 0;
  for (const std::uint64_t word : cores) count += static_cast<std::size_t>(std::popcount(word));
  return std::max<std::size_t>(count, 1);
}

/// Whether the job has more replicas on `machine` than cores, or than a cgroup has time, to run them.
[[nodiscard]] inline bool is_crowded(std::span<const WorkerInfo> infos, std::uint64_t machine) {
  std::size_t replicas = 0;
  std::map<std::uint64_t, int> under_quota;
  for (const WorkerInfo& info : infos) {
    if (info.machine != machine) continue;
    if (info.quota_cgroup != 0 && (under_quota[info.quota_cgroup] += info.replicas) > info.quota_cores) return true;
    replicas += static_cast<std::size_t>(info.replicas);
  }
  return replicas > cores_on(infos, machine);
}

/// Two rounds tell everyone the replica counts and the hosts. Where a host has several workers, two more hand over its
/// workspace and agree that this worked; if it did not, anywhere, all workers use TCP.
class Rendezvous {
 public:
  Rendezvous(ControlPlane& control, Health& health) : control_{&control}, plan_{&control.plan()}, health_{&health} {}

  /// @throws what the job failed with. A failure of this worker's own is first reported to the others.
  [[nodiscard]] std::unique_ptr<GroupResources> form() {
    try {
      run_rounds();
    } catch (const std::exception& error) {
      health_->report({Failure::Kind::system, text(plan_->name(plan_->self), " could not set up: ", cause_of(error))});
      health_->raise();
    }
    control_->formed(group_->topology.first_rank(plan_->self));
    return std::move(group_);
  }

  /// After `form`.
  [[nodiscard]] const WorkerInfo& chief() const { return all_.front(); }

 private:
  void run_rounds() {
    introduce();
    find_host();
    lay_out();
    if (group_->shares_memory() && !share_workspace()) {
      for (std::size_t worker = 0; worker < all_.size(); ++worker) all_[worker].first_on_host = worker;
      lay_out();
    }
    if (group_->shares_memory()) {
      group_->allocator =
          std::make_unique<HostAllocator>(std::move(links_), group_->topology, plan_->self, settings().log);
    }
    group_->complete(std::make_shared<TcpTransport>(control_->data_links(), *health_), *health_);
  }

  [[nodiscard]] const Settings& settings() const { return plan_->settings; }
  [[nodiscard]] const Topology::Host& host() const { return group_->host(); }
  [[nodiscard]] std::string name(std::size_t worker) const {
    return worker_name(worker, all_[worker].address.to_string());
  }

  void exchange() {
    all_ = control_->exchange(mine_);
    bool sound = true;
    for (std::size_t worker = 0; worker < all_.size(); ++worker) {
      const WorkerInfo& info = all_[worker];
      sound &= info.replicas >= 1 && info.replicas <= kMaxLocalReplicas && info.first_on_host <= worker;
    }
    if (!sound) throw Error{"the chief's list of workers is not valid"};
  }

  void introduce() {
    const CpuQuota quota = cpu_quota();
    mine_ = {.token = random_token() | 1U,
             .replicas = settings().replicas,
             .segment_bytes = settings().segment_bytes,
             .quota_cores = quota.cores,
             .quota_cgroup = quota.cgroup,
             .first_on_host = plan_->self,
             .algorithm = settings().algorithm,
             .sockets = settings().sockets,
             .wants_trace = !settings().trace.empty(),
             .wants_summary = settings().summary};
    const std::string boot = first_line_of("/proc/sys/kernel/random/boot_id");
    mine_.machine = boot.empty() ? mine_.token : digest_of(boot);
    mine_.host = digest_of(host_identity());
    for (const int core : allowed_cores()) {
      const auto bit = static_cast<std::size_t>(core);
      mine_.cores.resize((bit / 64) + 1);
      mine_.cores.back() |= std::uint64_t{1} << (bit % 64);
    }
    is_findable_ = settings().transport == Transport::automatic && links_.listen(mine_.token);
    exchange();
    const bool has_neighbours = std::ranges::count(all_, mine_.machine, &WorkerInfo::machine) > 1;
    if (settings().transport == Transport::automatic && !is_findable_ && has_neighbours) {
      write_log(settings().log, LogLevel::warning,
                text(name(plan_->self), " got no shared memory (it may not open a Unix socket), so it uses TCP"));
    }
    require_common_settings();
  }

  void require_common_settings() const {
    std::vector<CommonSettings> of_workers;
    of_workers.reserve(all_.size());
    for (const WorkerInfo& each : all_) of_workers.push_back({each.segment_bytes, each.algorithm, each.sockets});
    if (const auto message = find_disagreement(of_workers, [this](std::size_t worker) { return name(worker); })) {
      health_->report({Failure::Kind::config, *message});
      health_->raise();
    }
  }

  void find_host() {
    for (std::size_t worker = 0; is_findable_ && worker < plan_->self; ++worker) {
      if (!links_.connect(all_[worker].token)) continue;
      mine_.first_on_host = worker;
      break;
    }
    exchange();
    std::vector<std::uint64_t> joiners;
    for (std::size_t worker = plan_->self + 1; worker < all_.size(); ++worker) {
      if (all_[worker].first_on_host == plan_->self) joiners.push_back(all_[worker].token);
    }
    links_.accept_all(joiners);
  }

  void lay_out() {
    std::vector<Topology::Worker> workers;
    workers.reserve(all_.size());
    std::map<std::uint64_t, std::size_t> computers;
    for (const WorkerInfo& info : all_) {
      const std::size_t computer = computers.try_emplace(info.host, computers.size()).first->second;
      workers.push_back({info.address.to_string(), info.replicas, info.first_on_host, computer});
    }
    const std::uint64_t machine = all_[all_[plan_->self].first_on_host].machine;
    const auto is_here = [machine](const WorkerInfo& info) { return info.machine == machine; };
    group_ = std::make_unique<GroupResources>(
        Topology{std::move(workers), plan_->generation}, plan_->self,
        TuningInputs{.crowded = is_crowded(all_, machine),
                     .common_cores = std::ranges::all_of(all_, is_here) ? cores_on(all_, machine) : 0,
                     .segment = settings().segment_bytes,
                     .algorithm = settings().algorithm,
                     .sockets = static_cast<std::size_t>(settings().sockets)});
  }

  bool share_workspace() {
    const bool shares = host().workers.size() > 1;
    const bool first = host().workers.front() == plan_->self;
    const std::size_t bytes = group_->workspace_bytes();
    if (shares && first) mine_.trouble = trouble_with([&] { links_.publish(bytes); });
    exchange();
    if (shares && mine_.trouble.empty()) {
      mine_.trouble = trouble_with([&] { group_->workspace = links_.map(bytes, {.count = first ? bytes : 0}); });
    }
    exchange();
    const auto troubled = std::ranges::find_if(all_, [](const WorkerInfo& each) { return !each.trouble.empty(); });
    if (troubled == all_.end()) return true;
    write_log(settings().log, LogLevel::warning,
              text(name(static_cast<std::size_t>(troubled - all_.begin())), " got no shared memory (",
                   troubled->trouble, "), so all workers use TCP"));
    return false;
  }

  ControlPlane* control_;
  const ControlPlan* plan_;
  Health* health_;
  HostLinks links_{control_->network().security().key};
  bool is_findable_ = false;
  WorkerInfo mine_;
  std::vector<WorkerInfo> all_;
  std::unique_ptr<GroupResources> group_;
};

}  // namespace lockstep::detail
