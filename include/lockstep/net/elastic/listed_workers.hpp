// The workers that an elastic job's cluster lists: which of them are heard, and which to dial.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/net/elastic/failure_detector.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/plan.hpp>
#include <set>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A view of the listed addresses, in the light of one worker's own position and of what it has heard.
class ListedWorkers {
 public:
  ListedWorkers(const ControlPlan& plan, const Gossip& own, const FailureDetector& others)
      : plan_{&plan}, own_{&own}, others_{&others} {}

  [[nodiscard]] bool is_heard(std::size_t rank) const {
    return rank == plan_->self || std::ranges::any_of(others_->all(), [&](const auto& each) {
             return each.second.last && each.second.last->listed_rank == rank && each.second.suspicion.empty();
           });
  }

  /// The first `most` by their listed rank, with an id of 0 for those who are not there or not new.
  [[nodiscard]] std::vector<MemberId> founders(std::size_t most) const {
    std::vector<MemberId> workers(std::min(own_->listed_size, most));
    for (const auto& [id, entry] : others_->all()) {
      if (!entry.last || !entry.suspicion.empty() || entry.last->group.generation != 0) continue;
      // One on this host that the other hosts could not dial. It is about to take this worker's address.
      if (plan_->may_span_hosts && is_loopback_name(entry.address.host) && !is_loopback_name(own_->from.address.host))
        continue;
      if (entry.last->listed_size == own_->listed_size && entry.last->listed_rank < workers.size()) {
        workers[entry.last->listed_rank] = entry.last->from;
      }
    }
    workers[own_->listed_rank] = own_->from;
    return workers;
  }

  /// The addresses where nobody is heard, so that a worker who is started again there finds the job. This one has
  /// `waited` so long for a group.
  [[nodiscard]] std::vector<Address> to_dial(Duration waited) const {
    std::set<std::string> known{own_->from.address.to_string()};
    for (const auto& entry : others_->all()) known.insert(entry.second.address.to_string());
    std::vector<Address> addresses;
    const std::size_t ranks = ranks_to_dial(waited);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      Address address = plan_->addresses[rank];
      if (address.port == 0 || is_heard(rank)) continue;
      for (int ports = rank == 0 ? plan_->chief_ports : 1; ports > 0; --ports, ++address.port) {
        const bool is_members = std::ranges::count(own_->group.members, address, &MemberId::address) != 0;
        if (!is_members && !known.contains(address.to_string())) addresses.push_back(address);
      }
    }
    return addresses;
  }

 private:
  /// Most new workers dial the first few, and a few more for each second in which none of those answers. All at once
  /// would make the square of a slow start's links.
  [[nodiscard]] std::size_t ranks_to_dial(Duration waited) const {
    const std::size_t all = plan_->addresses.size();
    if (own_->group.generation != 0) {
      const bool dials_all = own_->phase == Gossip::Phase::waiting || own_->group.is_hub(own_->from.id);
      return dials_all ? all : std::min(all, Membership::kHubs);
    }
    if (plan_->self < Membership::kHubs) return all;
    const auto seconds = static_cast<std::size_t>(waited / std::chrono::seconds{1});
    const std::size_t most = std::min(all, Membership::kHubs * (1 + seconds));
    for (std::size_t rank = 0; rank < most; ++rank) {
      if (rank != plan_->self && is_heard(rank)) return std::max(rank, Membership::kHubs);
    }
    return most;
  }

  const ControlPlan* plan_;
  const Gossip* own_;
  const FailureDetector* others_;
};

}  // namespace lockstep::detail
