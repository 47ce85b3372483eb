// A replica's groups, and the collective that makes one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/call_ledger.hpp>
#include <lockstep/collectives/endpoint.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/core/error.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The `GroupFactory` of one replica, and the owner of its endpoints, the job's among them.
///
/// A group lives as long as the strategy, since closing its links or its NCCL communicator would need its members to
/// agree on when. One that all its members have let go of serves the next split into the same replicas and name.
class ReplicaGroups final : public GroupFactory {
 public:
  /// Beside the job itself.
  static constexpr std::size_t kMaxGroups = 1024;

  /// `local_rank` and `context` are the replica's in `job`.
  ReplicaGroups(const GroupResources& job, int local_rank, const Settings& settings, Context& context,
                DeviceSet& devices)
      : settings_{&settings},
        context_{&context},
        devices_{&devices},
        job_{job, local_rank, settings, context, ledger_} {
    context.groups = this;
  }

  [[nodiscard]] GroupEndpoint& job() noexcept { return job_; }

  [[nodiscard]] static ReplicaSlot slot_of(GroupEndpoint& endpoint, void* device, Context& context) {
    ReplicaSlot slot{
        &endpoint, device, &context, endpoint.rank(), endpoint.size(), endpoint.local_rank(), endpoint.local_size(),
        0,         0};
    const Topology& topology = endpoint.resources().topology;
    for (int rank = 0; rank < slot.size; ++rank) {
      if (topology.computer(rank) != topology.computer(slot.rank)) continue;
      slot.host_rank += rank < slot.rank ? 1 : 0;
      ++slot.host_size;
    }
    return slot;
  }

  [[nodiscard]] std::shared_ptr<const ReplicaSlot> split(Communicator& parent, int color,
                                                         std::string_view name) override {
    const CallGuard guard{*context_};
    auto& endpoint = static_cast<GroupEndpoint&>(parent);
    const ErasedReplica peers = ErasedReplica::of(endpoint);
    const Topology& topology = endpoint.resources().topology;

    const std::vector<int> colors = peers.gather(color, Purpose::split);
    std::vector<int> ranks;
    std::vector<int> job_ranks;
    for (int rank = 0; rank < topology.size(); ++rank) {
      if (colors[static_cast<std::size_t>(rank)] != color) continue;
      ranks.push_back(rank);
      job_ranks.push_back(topology.job_rank(rank));
    }
    std::shared_ptr<Owned> group = find_unused(job_ranks, name);
    const std::vector<Offer> offers = peers.gather(
        Offer{.unused = group ? group->resources->topology.id() : 0, .ordinal = groups_.size() + 1}, Purpose::split);
    const std::vector<bool> is_new = find_new(colors, offers, topology);
    if (std::ranges::find(is_new, true) == is_new.end()) return lease(group);

    std::vector<Topology::Member> members;
    for (std::size_t index = 0; is_new[peers.rank()] && index < ranks.size(); ++index) {
      members.push_back(
          {job_ranks[index], static_cast<std::uint32_t>(offers[static_cast<std::size_t>(ranks[index])].ordinal)});
    }
    // The others count on each step, so whatever goes wrong from here on fails the job.
    try {
      std::shared_ptr<GroupResources> resources = form(endpoint, ranks, std::move(members), name);
      if (resources) group = add(std::move(resources), std::move(job_ranks), name);
    } catch (const std::exception& error) {
      context_->health->report({Failure::Kind::system, text(topology.replica_name(endpoint.rank()),
                                                            " could not set up a group: ", cause_of(error))});
      context_->health->raise();
    }
    return lease(group);
  }

 private:
  /// What a replica brings to a split.
  struct Offer {
    std::uint64_t unused;   ///< The id of a group that would do; 0 if there is none.
    std::uint64_t ordinal;  ///< That of a new one.
  };

  struct Owned {
    Owned(std::shared_ptr<GroupResources> shared, int local_rank, const Settings& settings, ContextState state,
          CallLedger& ledger)
        : resources{std::move(shared)},
          context{std::move(state)},
          endpoint{*resources, local_rank, settings, context, ledger} {}

    std::shared_ptr<GroupResources> resources;
    Context context;
    GroupEndpoint endpoint;
    std::vector<int> job_ranks;
    std::string name;
    ReplicaSlot slot;
    std::weak_ptr<const ReplicaSlot> lease;
  };

  /// The newest, so that a member that keeps an older one in use still finds what the others find.
  [[nodiscard]] std::shared_ptr<Owned> find_unused(const std::vector<int>& job_ranks, std::string_view name) const {
    const auto found = std::find_if(groups_.rbegin(), groups_.rend(), [&](const std::shared_ptr<Owned>& group) {
      return group->lease.expired() && group->job_ranks == job_ranks && group->name == name;
    });
    return found == groups_.rend() ? nullptr : *found;
  }

  /// For each rank of the parent, whether its group must be made. All replicas find the same.
  [[nodiscard]] static std::vector<bool> find_new(std::span<const int> colors, std::span<const Offer> offers,
                                                  const Topology& parent) {
    std::map<int, std::uint64_t> agreed;
    for (std::size_t rank = 0; rank < colors.size(); ++rank) {
      std::uint64_t& id = agreed.try_emplace(colors[rank], offers[rank].unused).first->second;
      if (id != offers[rank].unused) id = 0;
    }
    std::vector<bool> is_new(colors.size());
    for (std::size_t rank = 0; rank < colors.size(); ++rank) {
      is_new[rank] = agreed[colors[rank]] == 0;
      if (!is_new[rank] || offers[rank].ordinal <= kMaxGroups) continue;
      throw ConfigError{text(parent.replica_name(static_cast<int>(rank)), " is in ", kMaxGroups,
                             " groups, which is the limit. Split once, before the loop; a group that all its members "
                             "have destroyed serves the next split into the same replicas and name")};
    }
    return is_new;
  }

  /// Collective over `parent`. Each worker's first replica in a new group makes what they all share there. Null for a
  /// replica without `members`, whose group is not new.
  [[nodiscard]] std::shared_ptr<GroupResources> form(GroupEndpoint& parent, std::span<const int> ranks,
                                                     std::vector<Topology::Member> members, std::string_view name) {
    const GroupResources& from = parent.resources();
    const ErasedReplica peers = ErasedReplica::of(parent);
    const bool is_new = !members.empty();
    const auto first = std::ranges::lower_bound(ranks, from.topology.first_rank(from.worker));
    std::shared_ptr<GroupResources> made;
    if (is_new && *first == parent.rank()) {
      Topology topology{from.topology.job(), std::move(members), name};
      const std::size_t worker = topology.place(static_cast<int>(first - ranks.begin())).worker;
      made = std::make_shared<GroupResources>(std::move(topology), worker, from.tuning_inputs);
    }
    if (from.allocator) from.allocator->share_with(peers, made && made->shares_memory() ? made.get() : nullptr, ranks);
    if (made) made->complete(from.transport, *context_->health);

    // Not on the stack, which a failure could unwind while the others read it.
    handed_ = made;
    const auto addresses = peers.gather(reinterpret_cast<std::uintptr_t>(&handed_), Purpose::split);
    if (is_new) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      made = *reinterpret_cast<const std::shared_ptr<GroupResources>*>(addresses[static_cast<std::size_t>(*first)]);
    }
    peers.barrier(Purpose::split);
    return made;
  }

  /// Collective over the new group.
  [[nodiscard]] std::shared_ptr<Owned> add(std::shared_ptr<GroupResources> resources, std::vector<int> job_ranks,
                                           std::string_view name) {
    const auto rank = static_cast<int>(std::ranges::find(job_ranks, job_.rank()) - job_ranks.begin());
    const int local_rank = resources->topology.local_rank(rank);
    groups_.reserve(groups_.size() + 1);  // the ledger must not outlive it
    const auto group = std::make_shared<Owned>(std::move(resources), local_rank, *settings_,
                                               ContextState{.health = context_->health,
                                                            .sink = context_->sink,
                                                            .progress_timeout = context_->progress_timeout,
                                                            .recorder = context_->recorder,
                                                            .steps = context_->steps,
                                                            .elastic = context_->elastic,
                                                            .caller = context_->caller,
                                                            .groups = this,
                                                            .job = context_},
                                               ledger_);
    groups_.push_back(group);
    if (context_->queue == nullptr) group->context.queue = nullptr;
    group->job_ranks = std::move(job_ranks);
    group->name = name;
    const WorkerContext worker{settings_, &group->resources->topology, group->resources->worker, context_->health};
    void* const device = devices_->join_group(static_cast<std::size_t>(job_.local_rank()), worker,
                                              ErasedReplica::of(group->endpoint), group->context);
    group->slot = slot_of(group->endpoint, device, group->context);
    return group;
  }

  /// A started call refers to the user's `Group`, and so must end before that does.
  [[nodiscard]] static std::shared_ptr<const ReplicaSlot> lease(const std::shared_ptr<Owned>& group) {
    std::shared_ptr<const ReplicaSlot> slot{&group->slot, [weak = std::weak_ptr{group}](const ReplicaSlot* /*slot*/) {
                                              if (const auto owned = weak.lock())
                                                owned->endpoint.queue().drain_quietly();
                                            }};
    group->lease = slot;
    return slot;
  }

  const Settings* settings_;
  Context* context_;
  DeviceSet* devices_;
  CallLedger ledger_;
  GroupEndpoint job_;
  std::shared_ptr<GroupResources> handed_;  // to the worker's other replicas in the newest group
  std::vector<std::shared_ptr<Owned>> groups_;
};

}  // namespace lockstep::detail
