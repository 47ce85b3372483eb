// Saying why an elastic worker has no group yet.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/net/elastic/election.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/elastic/listed_workers.hpp>
#include <lockstep/net/plan.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline std::string member_name(const Membership& group, const MemberId& member) {
  return worker_name(group.rank_of(member.id), member.address.to_string());
}

/// The wording of what keeps a worker waiting, with what its attempts to dial have met. It decides nothing.
class Obstacles {
 public:
  Obstacles(const ControlPlan& plan, WorkerLimits limits) : plan_{&plan}, limits_{limits} {}

  void note_refusal(std::string why) { refusal_ = std::move(why); }

  void note_failed_dial(const Address& address, const std::string& why) {
    if (address == plan_->addresses.front()) last_seen_ = why;
  }

  /// For a worker that knows of no group.
  [[nodiscard]] std::string to_first_group(const Gossip& own, const ListedWorkers& listed) const {
    if (plan_->self == 0)
      return text("no word from ", missing_among(listed.founders(limits_.most)),
                  refusal_.empty() ? "" : text(" (", refusal_, ")"),
                  ". Check that all have started, and can reach this worker.");
    if (!listed.is_heard(0))
      return text("there is no word from ", plan_->name(0), ": ", refusal_.empty() ? last_seen_ : refusal_, ".");
    return text("the chief is waiting for all of its ", own.listed_size, " workers; see its output.");
  }

  [[nodiscard]] std::string to_next_group(const Gossip& own, const Election& election) const {
    const std::vector<MemberId>& members = own.group.members;
    const bool is_member = own.group.has(own.from.id);
    if (election.is_cut_off()) {
      const auto heard =
          std::ranges::count_if(members, [&](const MemberId& each) { return election.is_heard(each.id); });
      return text("it hears ", heard, " of the ", members.size(), " workers of group ", own.group.generation,
                  is_member ? ", itself included, and a new group needs a majority, or the half with the chief. The "
                              "others may be going on behind a cut in the network."
                            : ", which went on without it.");
    }
    if (!is_member)
      return text("the job takes new workers when it commits, up to ", limits_.most, ", if they reach all of its own.");
    if (const MemberId* const busy = election.busy_member())
      return text(member_name(own.group, *busy), " has not reached its next collective.");
    const std::size_t willing = election.count_willing(limits_.most);
    if (willing >= limits_.least) return "the workers do not all hear each other.";
    return text("only ", counted(willing, "worker"),
                " would be in it, and LOCKSTEP_MIN_WORKERS (the option min_workers) is ", limits_.least, ".");
  }

 private:
  [[nodiscard]] std::string missing_among(const std::vector<MemberId>& workers) const {
    std::string names;
    for (std::size_t rank = 0; rank < workers.size(); ++rank) {
      if (workers[rank].id == 0 && names.size() < 400) names += text(names.empty() ? "" : ", ", plan_->name(rank));
    }
    return names;
  }

  const ControlPlan* plan_;
  WorkerLimits limits_;
  std::string last_seen_ = "no answer yet";  // at the chief's address
  std::string refusal_;                      // the last
};

}  // namespace lockstep::detail
