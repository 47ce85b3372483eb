// What an elastic worker does with the deaths that lockstep-run's agent reports.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/elastic/membership_node.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/plan.hpp>
#include <map>
#include <string>

namespace lockstep::detail {

/// A poller of the `DeathLog`, on the network thread. It gives the node each certificate. Where the deaths leave no
/// quorum, it ends the worker's wait, so that the launcher can restart the job well before the join limit.
class DeathWatch {
 public:
  DeathWatch(Network& network, MembershipNode& node, const ControlPlan& plan, const std::string& folder)
      : network_{&network},
        node_{&node},
        interval_{plan.heartbeat_interval()},
        log_{folder},
        without_quorum_{network.now(), plan.settings.liveness_timeout},
        ticker_{network, interval_, [this] { tick(); }} {}

 private:
  void tick() {
    while (const auto death = log_.next()) {
      std::uint32_t& generation = dead_.try_emplace(death->id, death->generation).first->second;
      generation = std::min(generation, death->generation);
      if (death->generation != MemberPosition::kUnknown) node_->member_died(death->id, death->generation);
    }
    // It waits a while, since a later group may have formed already, and would soon be heard of.
    if (!has_lost_quorum(node_->own())) without_quorum_.restart(network_->now());
    if (without_quorum_.tick(network_->now(), interval_) != Deadline::Status::expired) return;
    node_->give_up({Failure::Kind::peer_lost,
                    text("this worker cannot go on: too many workers of group ", node_->own().group.generation,
                         " have ended, and they may have voted for a later one. Start the job again from its "
                         "checkpoint.")});
  }

  [[nodiscard]] bool has_lost_quorum(const Gossip& own) const {
    const auto lives = [&](std::uint64_t id) { return !dead_.contains(id); };
    const auto may_have_voted = [&](std::uint64_t id) { return !lives(id) && dead_.at(id) > own.group.generation; };
    return own.phase == Gossip::Phase::waiting && own.group.has(own.from.id) && !own.group.is_majority(lives) &&
           std::ranges::any_of(own.group.members, may_have_voted, &MemberId::id);
  }

  Network* network_;
  MembershipNode* node_;
  Duration interval_;
  DeathLog log_;
  std::map<std::uint64_t, std::uint32_t> dead_;  // each one's last generation
  Deadline without_quorum_;
  Ticker ticker_;
};

}  // namespace lockstep::detail
