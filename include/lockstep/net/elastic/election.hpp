// Choosing the one successor of a group. It is Paxos for a single value, with generations as its ballots.
//
// 1. The leader names a ballot above any that it has seen. A member that has left the group votes for the first who
//    names a ballot higher than its last: so it votes once a generation, and one leader at most wins each.
// 2. With the votes of a quorum, the leader proposes a membership: one that a voter has accepted before, if any has,
//    since that may have been chosen already; and otherwise its own.
// 3. Members accept it unless they have voted in a higher ballot since. Once a quorum has, it is chosen.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/elastic/failure_detector.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <optional>
#include <vector>

namespace lockstep::detail {

/// A view of one worker's own position and of what it has heard. All that lasts is in those.
class Election {
 public:
  Election(Gossip& own, const FailureDetector& others) : own_{&own}, others_{&others} {}

  /// What `id` has last said about this group's successor, or null.
  [[nodiscard]] const Gossip* gossip_of(std::uint64_t id) const {
    const Gossip* const gossip = id == own_->from.id ? own_ : others_->last_of(id);
    const bool is_current =
        gossip != nullptr && gossip->group.generation == group().generation && gossip->group.job == group().job;
    return is_current ? gossip : nullptr;
  }

  [[nodiscard]] bool is_heard(std::uint64_t id) const { return !own_->is_suspecting(id); }

  /// Whether the members that `holds`, this worker among them, may decide: they are a majority, or all the rest have
  /// died without voting. So the survivor of two goes on, whichever it is.
  ///
  /// One successor: every ballot is above the group's generation, so a process that never went beyond that has cast no
  /// vote, and never will. A set of the second kind therefore has every voter that there is, and shares one with any
  /// other quorum, whichever deaths that one's leader knows of. To count the dead towards a majority would not do: of
  /// three members, each survivor would have one.
  ///
  /// No commit is lost: a step is committed only once every member has stored it, so any one voter gives a floor. If no
  /// survivor had been sent the state yet, the next group finds none as late as its floor, and fails.
  template <class Predicate>
  [[nodiscard]] bool is_quorum(const Predicate& holds) const {
    return group().is_majority(holds) || std::ranges::all_of(group().members, [&](const MemberId& member) {
             return holds(member.id) ||
                    (member.id != own_->from.id && others_->died_without_voting(member.id, group()));
           });
  }

  /// A member needs a quorum, and a joiner any member.
  [[nodiscard]] bool is_cut_off() const {
    const auto heard = [&](std::uint64_t id) { return is_heard(id); };
    if (group().has(own_->from.id)) return !is_quorum(heard);
    return !group().members.empty() && std::ranges::none_of(group().members, heard, &MemberId::id);
  }

  /// It is heard, and has not yet left the group: it is in a long step.
  [[nodiscard]] bool is_busy(const MemberId& member) const {
    const Gossip* const gossip = gossip_of(member.id);
    return gossip != nullptr && gossip->phase == Gossip::Phase::training && is_heard(member.id);
  }

  /// The first of those, or null.
  [[nodiscard]] const MemberId* busy_member() const {
    const auto busy = std::ranges::find_if(group().members, [&](const MemberId& member) { return is_busy(member); });
    return busy == group().members.end() ? nullptr : &*busy;
  }

  /// As a voter.
  void answer_leaders() {
    for (const MemberId& member : group().members) {
      const Gossip* const leader = gossip_of(member.id);
      if (leader == nullptr) continue;
      if (leader->ballot > own_->promised) {
        own_->promised = leader->ballot;
        own_->promised_to = member.id;
      }
      if (leader->proposal.generation != 0 && leader->ballot == own_->promised) {
        own_->accepted_in = leader->ballot;
        own_->accepted = leader->proposal;
      }
    }
  }

  /// Whether this worker has no ballot that can still win.
  [[nodiscard]] bool needs_ballot() const {
    return own_->ballot == 0 || std::ranges::any_of(group().members, [&](const MemberId& member) {
             const Gossip* const gossip = gossip_of(member.id);
             if (gossip == nullptr || gossip->promised < own_->ballot) return false;
             return gossip->promised > own_->ballot || (own_->proposal.generation == 0 && !has_voted_for_me(member.id));
           });
  }

  void open_ballot() {
    std::uint32_t highest = std::max(group().generation, own_->ballot);
    for (const MemberId& member : group().members) {
      if (const Gossip* const gossip = gossip_of(member.id)) highest = std::max(highest, gossip->promised);
    }
    own_->ballot = highest + 1;
    own_->proposal = {};
    answer_leaders();
  }

  void resign() {
    own_->ballot = 0;
    own_->proposal = {};
  }

  [[nodiscard]] bool has_voted_for_me(std::uint64_t id) const {
    const Gossip* const gossip = gossip_of(id);
    return gossip != nullptr && gossip->promised == own_->ballot && gossip->promised_to == own_->from.id;
  }

  /// Proposes, if there are the votes and at least `least` workers.
  void propose(std::size_t least, std::size_t most) {
    if (own_->proposal.generation != 0) return;
    if (!is_quorum([&](std::uint64_t id) { return has_voted_for_me(id); })) return;
    const Gossip* latest = own_;
    std::vector<const Gossip*> team;
    for (const MemberId& member : group().members) {
      if (!has_voted_for_me(member.id)) continue;
      const Gossip* const voter = gossip_of(member.id);
      if (voter->accepted_in > latest->accepted_in) latest = voter;
      if (is_heard(member.id) && fits(*voter, team)) team.push_back(voter);
    }
    if (latest->accepted_in != 0) {
      own_->proposal = latest->accepted;
    } else if (!team.empty()) {
      // Every member has stored what the group has committed, so the least of them has.
      const std::uint64_t floor = std::max(group().floor, std::ranges::min(team, {}, &Gossip::stored)->stored);
      add_joiners(team, most);
      if (team.size() < least) return;
      own_->proposal = {.generation = own_->ballot, .job = group().job, .floor = floor};
      for (const Gossip* const worker : team) own_->proposal.members.push_back(worker->from);
    }
    answer_leaders();
  }

  /// The successor, if a quorum is known to have accepted it in one ballot.
  [[nodiscard]] std::optional<Membership> chosen() const {
    const auto agrees = [&](std::uint64_t id) {
      const Gossip* const gossip = gossip_of(id);
      return gossip != nullptr && gossip->accepted_in == own_->accepted_in;
    };
    return own_->accepted_in != 0 && is_quorum(agrees) ? std::optional{own_->accepted} : std::nullopt;
  }

  /// The members that are heard, and then the workers who would join them, up to `most` in all.
  [[nodiscard]] std::size_t count_willing(std::size_t most) const {
    std::vector<const Gossip*> team;
    for (const MemberId& member : group().members) {
      const Gossip* const gossip = gossip_of(member.id);
      if (gossip != nullptr && is_heard(member.id)) team.push_back(gossip);
    }
    add_joiners(team, most);
    return team.size();
  }

 private:
  [[nodiscard]] const Membership& group() const noexcept { return own_->group; }

  /// Two workers who do not hear each other would only break the next group too.
  [[nodiscard]] bool fits(const Gossip& worker, const std::vector<const Gossip*>& team) const {
    const bool is_joiner = !group().has(worker.from.id);
    return std::ranges::none_of(team, [&](const Gossip* other) {
      if (is_joiner && group().has(other->from.id) && std::ranges::count(other->joiners, worker.from.id) == 0)
        return true;
      return worker.is_suspecting(other->from.id) || other->is_suspecting(worker.from.id);
    });
  }

  void add_joiners(std::vector<const Gossip*>& team, std::size_t most) const {
    for (const auto& entry : others_->all()) {
      const Gossip* const joiner = gossip_of(entry.first);
      if (joiner == nullptr || joiner->phase != Gossip::Phase::waiting || group().has(entry.first)) continue;
      if (team.size() < most && is_heard(entry.first) && fits(*joiner, team)) team.push_back(joiner);
    }
  }

  Gossip* own_;
  const FailureDetector* others_;
};

}  // namespace lockstep::detail
