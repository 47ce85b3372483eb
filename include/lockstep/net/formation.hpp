// From a cluster whose workers have found each other to a group that can run collectives.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/board.hpp>
#include <lockstep/cpu/cores.hpp>
#include <lockstep/cpu/endpoint.hpp>
#include <lockstep/cpu/far_exchange.hpp>
#include <lockstep/cpu/tuning.hpp>
#include <lockstep/net/control_plane.hpp>
#include <lockstep/net/host_allocator.hpp>
#include <lockstep/net/host_links.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/tcp_channel.hpp>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The cores that the job has on `machine`. A launcher may have bound each worker to cores of its own, so their masks
/// are taken together.
[[nodiscard]] inline std::size_t cores_on(std::span<const Profile> profiles, std::uint64_t machine) {
  std::vector<std::uint64_t> cores;
  for (const Profile& profile : profiles) {
    if (profile.machine != machine) continue;
    cores.resize(std::max(cores.size(), profile.cores.size()));
    for (std::size_t word = 0; word < profile.cores.size(); ++word) cores[word] |= profile.cores[word];
  }
  std::size_t count = 0;
  for (const std::uint64_t word : cores) count += static_cast<std::size_t>(std::popcount(word));
  return std::max<std::size_t>(count, 1);
}

/// Whether the job has more replicas on `machine` than cores to run them.
[[nodiscard]] inline bool is_crowded(std::span<const Profile> profiles, std::uint64_t machine) {
  std::size_t replicas = 0;
  for (const Profile& profile : profiles) {
    if (profile.machine != machine) continue;
    if (profile.over_quota) return true;
    replicas += static_cast<std::size_t>(profile.replicas);
  }
  return replicas > cores_on(profiles, machine);
}

/// Two rounds tell everyone the replica counts and the hosts. Where a host has several workers, two more hand over its
/// board and agree that this worked; if it did not, anywhere, all workers use TCP.
class Formation {
 public:
  Formation(ControlPlane& control, Health& health) : control_{&control}, plan_{&control.plan()}, health_{&health} {}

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
  [[nodiscard]] const Profile& chief() const { return all_.front(); }

 private:
  void run_rounds() {
    introduce();
    find_host();
    lay_out();
    if (shares_memory() && !share_board()) {
      for (std::size_t worker = 0; worker < all_.size(); ++worker) all_[worker].first_on_host = worker;
      lay_out();
    }
    const Topology& topology = group_->topology;
    if (!group_->board) group_->board = allocate_private(board_bytes());
    if (shares_memory()) {
      group_->allocator = std::make_unique<HostAllocator>(std::move(links_), topology, plan_->self, settings().log);
    }
    if (topology.hosts().size() > 1 && host().workers.front() == plan_->self) {
      group_->far = std::make_unique<FarExchange<TcpChannel>>(
          FarSeat{&topology, topology.place(host().ranks.front()).host, health_}, group_->tuning,
          TcpChannel{control_->links(), topology, plan_->self, group_->tuning.sockets, *health_});
    }
  }

  [[nodiscard]] const Settings& settings() const { return plan_->settings; }
  [[nodiscard]] const Topology::Host& host() const { return group_->topology.host_of_worker(plan_->self); }
  [[nodiscard]] std::string name(std::size_t worker) const {
    return worker_name(worker, all_[worker].address.to_string());
  }
  [[nodiscard]] bool shares_memory() const { return group_->topology.hosts().size() < all_.size(); }

  [[nodiscard]] std::size_t board_bytes() const {
    return Board::bytes_for(host().ranks.size(), group_->tuning, group_->topology.hosts().size() > 1);
  }

  void exchange() {
    all_ = control_->exchange(mine_);
    bool sound = true;
    for (std::size_t worker = 0; worker < all_.size(); ++worker) {
      const Profile& profile = all_[worker];
      sound &= profile.replicas >= 1 && profile.replicas <= kMaxLocalReplicas && profile.first_on_host <= worker;
    }
    if (!sound) throw Error{"the chief's list of workers is not valid"};
  }

  void introduce() {
    std::random_device entropy;
    mine_ = {.token = (std::uint64_t{entropy()} << 32U) | entropy() | 1U,
             .replicas = settings().replicas,
             .segment_bytes = settings().segment_bytes,
             .over_quota = settings().replicas > core_quota(),
             .first_on_host = plan_->self,
             .algorithm = settings().algorithm,
             .sockets = settings().sockets,
             .wants_trace = !settings().trace.empty(),
             .wants_summary = settings().summary};
    const std::string boot = first_line_of("/proc/sys/kernel/random/boot_id");
    mine_.machine = boot.empty() ? mine_.token : digest_of(boot);
    for (const int core : allowed_cores()) {
      const auto bit = static_cast<std::size_t>(core);
      mine_.cores.resize((bit / 64) + 1);
      mine_.cores.back() |= std::uint64_t{1} << (bit % 64);
    }
    is_findable_ = settings().transport == Transport::automatic && links_.listen(mine_.token);
    exchange();
    const bool has_neighbours = std::ranges::count(all_, mine_.machine, &Profile::machine) > 1;
    if (settings().transport == Transport::automatic && !is_findable_ && has_neighbours) {
      write_log(settings().log, LogLevel::warning,
                text(name(plan_->self), " got no shared memory (it may not open a Unix socket), so it uses TCP"));
    }
    require_same(&Profile::segment_bytes, "the option segment_bytes");
    require_same(&Profile::algorithm, "LOCKSTEP_ALGORITHM (the option algorithm)");
    require_same(&Profile::sockets, "LOCKSTEP_SOCKETS (the option sockets)");
  }

  template <class T>
  void require_same(T Profile::* setting, std::string_view what) const {
    for (std::size_t worker = 1; worker < all_.size(); ++worker) {
      if (all_[worker].*setting == all_[0].*setting) continue;
      health_->report({Failure::Kind::config,
                       text(what, " must be the same on all workers, but ", name(worker), " differs from ", name(0))});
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
    std::vector<std::uint64_t> guests;
    for (std::size_t worker = plan_->self + 1; worker < all_.size(); ++worker) {
      if (all_[worker].first_on_host == plan_->self) guests.push_back(all_[worker].token);
    }
    links_.accept_all(guests);
  }

  void lay_out() {
    std::vector<Topology::Worker> workers;
    workers.reserve(all_.size());
    for (const Profile& profile : all_) {
      workers.push_back({profile.address.to_string(), profile.replicas, profile.first_on_host});
    }
    group_ = std::make_unique<GroupResources>(GroupResources{
        .topology = Topology{std::move(workers), plan_->generation}, .worker = plan_->self, .tuning = {}, .board = {}});
    const std::uint64_t machine = all_[host().workers.front()].machine;
    const auto is_here = [machine](const Profile& profile) { return profile.machine == machine; };
    group_->tuning = tune({.members = host().ranks.size(),
                           .hosts = group_->topology.hosts().size(),
                           .crowded = is_crowded(all_, machine),
                           .common_cores = std::ranges::all_of(all_, is_here) ? cores_on(all_, machine) : 0,
                           .segment = settings().segment_bytes,
                           .algorithm = settings().algorithm,
                           .sockets = static_cast<std::size_t>(settings().sockets)});
  }

  bool share_board() {
    const bool shares = host().workers.size() > 1;
    const bool first = host().workers.front() == plan_->self;
    const std::size_t bytes = board_bytes();
    if (shares && first) mine_.trouble = trouble_with([&] { links_.publish(bytes); });
    exchange();
    if (shares && mine_.trouble.empty()) {
      mine_.trouble = trouble_with([&] { group_->board = links_.map(bytes, {.count = first ? bytes : 0}); });
    }
    exchange();
    const auto troubled = std::ranges::find_if(all_, [](const Profile& each) { return !each.trouble.empty(); });
    if (troubled == all_.end()) return true;
    write_log(settings().log, LogLevel::warning,
              text(name(static_cast<std::size_t>(troubled - all_.begin())), " got no shared memory (",
                   troubled->trouble, "), so all workers use TCP"));
    return false;
  }

  ControlPlane* control_;
  const ControlPlan* plan_;
  Health* health_;
  HostLinks links_{Secret{plan_->settings.secret}};
  bool is_findable_ = false;
  Profile mine_;
  std::vector<Profile> all_;
  std::unique_ptr<GroupResources> group_;
};

}  // namespace lockstep::detail
