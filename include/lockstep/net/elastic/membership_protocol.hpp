// One worker's side of an elastic job's membership, as a state machine: events and a clock in, actions out.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/net/elastic/election.hpp>
#include <lockstep/net/elastic/failure_detector.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/elastic/listed_workers.hpp>
#include <lockstep/net/elastic/obstacles.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// The state machine by which workers agree on one group after another. The listed chief founds the first group once
/// all listed workers are there and new. Each later one is chosen by an `Election` among the members of the one before.
/// A worker votes only after it has left its group, so a group that has a successor lacks a member, and can complete no
/// further collective.
class MembershipProtocol {
 public:
  struct Send {
    Address to = Address();
    Gossip gossip;
  };
  /// Run in this group, and then call `left`.
  struct Enter {
    Membership group;
    bool is_new = false;  ///< This worker was not in the one before, so a state that it holds does not count.
  };
  /// Fail the group that this worker is in. It comes once for each.
  struct Interrupt {
    Failure cause;
  };
  /// The job is over for this worker; well, if there is no failure.
  struct Stop {
    std::optional<Failure> failure;
    bool is_member = false;  ///< Of the last group.
  };
  using Action = std::variant<Send, Enter, Interrupt, Stop, Notice>;
  using Actions = std::vector<Action>;
  using Phase = Gossip::Phase;

  MembershipProtocol(const ControlPlan& plan, WorkerLimits limits, std::uint64_t id, TimePoint now)
      : plan_{&plan},
        limits_{limits},
        own_{.from = {id, plan.addresses[plan.self]}, .listed_rank = plan.self, .listed_size = plan.addresses.size()},
        obstacles_{plan, limits},
        founding_{now + founding_delay(plan)},
        waiting_{now, Deadline::kNever, kFirstJoinWarning},
        patience_{now, plan.settings.progress_timeout},
        stalled_{now, plan.settings.join_timeout},
        outvoted_{now, plan.settings.liveness_timeout},
        overtime_{now, plan.delivery_limit()} {}

  /// Where the others reach this worker, which may be known only once it has reached one of them.
  void place(const Address& address) { own_.from.address = address; }

  /// For a connection that has just opened.
  [[nodiscard]] const Gossip& own() const noexcept { return own_; }

  /// Whether a new group would be larger than the running one.
  [[nodiscard]] bool has_joiners() { return is_member() && election().count_willing(limits_.most) > members().size(); }

  /// After `Stop`: whether every member that is heard has ended too, so that nobody needs this worker's last words.
  [[nodiscard]] bool have_all_ended() const {
    return !own_.has_ended() || std::ranges::all_of(members(), [&](const MemberId& member) {
      const Gossip* const gossip = others_.last_of(member.id);
      return gossip == nullptr || !is_neighbour(member.id) || gossip->has_ended() ||
             !others_.suspicion_of(member.id).empty();
    });
  }

  [[nodiscard]] Actions received(Gossip gossip, TimePoint now) {
    if (is_of_another_run(gossip)) return warn_of_another_run(gossip);
    if (gossip.from.id == own_.from.id || gossip.group.members.size() > kMaxElasticWorkers) return {};
    const bool is_news = gossip.group.generation > own_.group.generation && !gossip.group.members.empty();
    if (is_news && !has_stopped_ && is_worth_following(gossip)) adopt(gossip.group, now);
    if (gossip.has_ended() && gossip.group.job == own_.group.job && gossip.group.generation >= own_.group.generation) {
      ending_ = Stop{gossip.phase == Phase::failed ? std::optional{gossip.cause} : std::nullopt};
    }
    const Address address = gossip.from.address;
    if (others_.hear(std::move(gossip), now)) actions_.emplace_back(Send{address, own_});
    return advance(now);
  }

  /// That worker has answered a keep-alive connection.
  void alive(std::uint64_t id, TimePoint now) { others_.alive(id, now); }

  /// A worker that this one has dialled will not talk to it, for this reason.
  void note_refusal(std::string why) { obstacles_.note_refusal(std::move(why)); }

  /// The connection over which that worker spoke has ended.
  [[nodiscard]] Actions closed(std::uint64_t id, std::string_view why, TimePoint now) {
    others_.closed(id, why);
    return advance(now);
  }

  /// As in `MembershipNode`.
  [[nodiscard]] Actions member_died(std::uint64_t id, std::uint32_t generation, TimePoint now) {
    others_.died(id, generation);
    return advance(now);
  }

  [[nodiscard]] Actions dial_failed(const Address& address, const std::string& why, bool was_refused, TimePoint now) {
    obstacles_.note_failed_dial(address, why);
    if (was_refused) others_.refused(address);
    return advance(now);
  }

  /// This worker is out of the group that it entered: waiting for the next, or at the job's end.
  [[nodiscard]] Actions left(Phase phase, Failure cause, std::uint64_t stored, TimePoint now) {
    // What it knows of those it did not gossip with is stale, or is only that they were silent.
    for (const MemberId& member : members()) {
      if (is_neighbour(member.id) ||
          (election().gossip_of(member.id) != nullptr && others_.suspicion_of(member.id).empty()))
        continue;
      others_.forget(member.id);
      others_.expect(member, now);
    }
    own_.stored = stored;
    own_.cause = std::move(cause);
    own_.phase = Phase::waiting;
    is_out_of_patience_ = false;
    waiting_.restart(now);
    patience_.restart(now);
    stalled_.restart(now);
    outvoted_.restart(now);
    // What a worker met in a group that has gone on without it says nothing about the job.
    if (phase != Phase::waiting && is_member()) {
      ending_ = Stop{phase == Phase::failed ? std::optional{own_.cause} : std::nullopt};
    }
    return advance(now);
  }

  /// This worker's longest open `ProgressLimit`, or zero. The next tick tells the others.
  void note_progress_limit(Duration limit) {
    own_.progress_limit_ms = static_cast<std::uint64_t>(std::chrono::ceil<std::chrono::milliseconds>(limit).count());
  }

  /// This worker cannot go on, which the others may.
  [[nodiscard]] Actions give_up(const Failure& failure) {
    stop({failure});
    return std::exchange(actions_, {});
  }

  [[nodiscard]] Actions tick(TimePoint now) {
    others_.tick(now, plan_->heartbeat_interval(), settings().liveness_timeout, own_.group);
    if (own_.phase == Phase::waiting && !has_stopped_) keep_deadlines(now);
    // The last call of a job that has finished elsewhere may be cut off on its way here.
    if (own_.phase == Phase::training && ending_ &&
        overtime_.tick(now, plan_->heartbeat_interval()) == Deadline::Status::expired) {
      interrupt({Failure::Kind::peer_lost, "the other workers have finished, but their last call did not arrive."});
    }
    told_ = {};
    return advance(now);
  }

 private:
  [[nodiscard]] const Settings& settings() const noexcept { return plan_->settings; }
  [[nodiscard]] const std::vector<MemberId>& members() const noexcept { return own_.group.members; }
  [[nodiscard]] bool is_member() const { return own_.group.has(own_.from.id); }
  [[nodiscard]] Election election() { return {own_, others_}; }
  [[nodiscard]] ListedWorkers listed() const { return {*plan_, own_, others_}; }

  /// Whether the two gossip while their group trains.
  [[nodiscard]] bool is_always_heard(std::uint64_t id) const {
    return id == own_.from.id || own_.group.is_hub(own_.from.id) || own_.group.is_hub(id) || !own_.group.has(id);
  }

  /// Whether this worker gossips with that one just now, and so may judge its silence.
  [[nodiscard]] bool is_neighbour(std::uint64_t id) const {
    return own_.phase == Phase::waiting || is_always_heard(id) || !is_member();
  }

  /// Where workers take any free port, a whole new set can start beside the survivors of the old. Those call the
  /// chief's address four times a second, so a new chief hears of them if it waits this long.
  [[nodiscard]] static Duration founding_delay(const ControlPlan& plan) {
    const bool is_listed = std::ranges::none_of(plan.addresses, [](const Address& each) { return each.port == 0; });
    return is_listed ? Duration{} : std::chrono::milliseconds{700};
  }

  [[nodiscard]] bool is_of_another_run(const Gossip& gossip) const {
    return gossip.group.job != own_.group.job && gossip.group.job != 0 && own_.group.job != 0;
  }

  [[nodiscard]] Actions warn_of_another_run(const Gossip& gossip) {
    if (gossip.phase != Phase::training || !is_member() || std::exchange(has_warned_of_another_run_, true)) return {};
    return {
        Notice{text("the worker at ", gossip.from.address.to_string(),
                    " trains in another run of this job, which was started apart from this one. End one of the two.")}};
  }

  /// A new worker does not attach itself to a job that has ended, or of which only a rumour is left.
  [[nodiscard]] bool is_worth_following(const Gossip& gossip) const {
    if (own_.group.generation != 0 || gossip.group.has(own_.from.id)) return true;
    return !gossip.has_ended() && std::ranges::any_of(gossip.group.members, [&](const MemberId& member) {
      return !gossip.is_suspecting(member.id);
    });
  }

  void adopt(const Membership& group, TimePoint now) {
    const bool was_member = is_member();
    // Field by field, since a braced temporary makes g++ 12 warn falsely at -O3.
    Gossip fresh;
    fresh.from = own_.from;
    fresh.listed_rank = own_.listed_rank;
    fresh.listed_size = own_.listed_size;
    fresh.phase = own_.phase;
    fresh.group = group;
    fresh.stored = own_.stored;
    own_ = std::move(fresh);
    ending_.reset();
    const bool is_in_it = is_member();
    for (const MemberId& member : members()) {
      if (member.id == own_.from.id) continue;
      is_in_it && !is_always_heard(member.id) ? others_.forget(member.id) : others_.expect(member, now);
    }
    outvoted_.restart(now);
    if (is_member()) {
      own_.phase = Phase::training;
      if (!was_member) own_.stored = 0;
      has_trained_ = true;
      is_interrupted_ = false;
      actions_.emplace_back(Enter{group, !was_member});
    } else if (was_member) {
      const std::string news = text("this worker was dropped: the others did not hear from it, and went on as group ",
                                    group.generation, ". It asks to rejoin.");
      actions_.emplace_back(Notice{news});
      if (own_.phase == Phase::training) interrupt({Failure::Kind::peer_lost, news});
    }
  }

  void interrupt(const Failure& cause) {
    if (!std::exchange(is_interrupted_, true)) actions_.emplace_back(Interrupt{cause});
  }

  void stop(Stop how) {
    how.is_member = is_member();
    if (!std::exchange(has_stopped_, true)) actions_.emplace_back(std::move(how));
  }

  [[nodiscard]] Actions advance(TimePoint now) {
    own_.suspects = others_.suspects(!is_member());
    std::erase_if(own_.suspects, [this](std::uint64_t id) { return !is_neighbour(id); });
    if (is_member()) own_.joiners = others_.joiners_of(own_.group);
    if (own_.phase == Phase::training) {
      watch_group();
    } else if (!has_stopped_) {
      seek_group(now);
    }
    if (own_ != told_ && (!has_stopped_ || own_.has_ended())) tell_all();
    return std::exchange(actions_, {});
  }

  /// The group's own control plane sees most of this too, but not while it is forming.
  void watch_group() {
    if (ending_) {
      if (ending_->failure) interrupt(*ending_->failure);
      return;
    }
    for (const MemberId& member : members()) {
      const Gossip* const gossip = election().gossip_of(member.id);
      if (const std::string_view suspicion = others_.suspicion_of(member.id);
          !suspicion.empty() && is_neighbour(member.id)) {
        interrupt({Failure::Kind::peer_lost, text(member_name(own_.group, member), " is lost: ", suspicion, ".")});
      } else if (gossip != nullptr && gossip->phase == Phase::waiting && !gossip->cause.message.empty()) {
        interrupt({Failure::Kind::peer_lost, gossip->cause.message});
      }
    }
  }

  void seek_group(TimePoint now) {
    if (ending_) {
      if (is_member()) own_.phase = ending_->failure ? Phase::failed : Phase::finished;
      own_.cause = ending_->failure.value_or(Failure{});
      return stop(*ending_);
    }
    if (own_.group.generation == 0 && plan_->self == 0) {
      const std::vector<MemberId> founders = listed().founders(limits_.most);
      if (now >= founding_ && std::ranges::count(founders, 0U, &MemberId::id) == 0)
        adopt({.generation = 1, .job = own_.from.id, .members = founders}, now);
    } else if (is_member()) {
      vote(now);
    }
  }

  void vote(TimePoint now) {
    Election poll = election();
    const auto leader = std::ranges::find_if(members(), [&](const MemberId& each) {
      return poll.is_heard(each.id) && !(is_out_of_patience_ && poll.is_busy(each));
    });
    if (!has_checked_all(*leader) && !is_out_of_patience_) return;
    poll.answer_leaders();
    if (leader->id != own_.from.id) {
      poll.resign();
    } else if (poll.needs_ballot() && (own_.ballot == 0 || now >= next_ballot_)) {
      poll.open_ballot();
      // If two lead, because they do not hear each other, each leaves the other time to win.
      next_ballot_ = now + (plan_->heartbeat_interval() * (1 + (leader - members().begin())));
    }
    const auto has_had_its_say = [&](const MemberId& each) {
      return !poll.is_heard(each.id) || poll.has_voted_for_me(each.id) || is_out_of_patience_;
    };
    if (own_.ballot != 0 && std::ranges::all_of(members(), has_had_its_say)) poll.propose(limits_.least, limits_.most);
    if (const std::optional<Membership> successor = poll.chosen()) adopt(*successor, now);
  }

  /// A vote tells the leader whom this worker cannot reach, so that it keeps such pairs apart. It therefore waits until
  /// each member has been heard or is suspected, unless the leader will leave that one out anyway.
  [[nodiscard]] bool has_checked_all(const MemberId& leader) {
    const Gossip* const leaders = election().gossip_of(leader.id);
    return std::ranges::all_of(members(), [&](const MemberId& each) {
      return is_always_heard(each.id) || election().gossip_of(each.id) != nullptr || own_.is_suspecting(each.id) ||
             (leaders != nullptr && leaders->is_suspecting(each.id));
    });
  }

  /// How long those who are busy are waited for: the longest limit that one of them has open, or else the option.
  [[nodiscard]] Duration progress_limit() {
    std::uint64_t longest = 0;
    for (const MemberId& member : members()) {
      if (election().is_busy(member)) longest = std::max(longest, election().gossip_of(member.id)->progress_limit_ms);
    }
    constexpr auto kMost = static_cast<std::uint64_t>(kMaxTimeoutSeconds) * 1000;
    return longest == 0 ? settings().progress_timeout : std::chrono::milliseconds{std::min(longest, kMost)};
  }

  void keep_deadlines(TimePoint now) {
    const Duration interval = plan_->heartbeat_interval();
    const bool is_warning_due = waiting_.tick(now, interval) == Deadline::Status::warn;
    patience_.set_limit(progress_limit());
    is_out_of_patience_ = is_out_of_patience_ || patience_.tick(now, interval) == Deadline::Status::expired;
    // A joiner of a running job may stand by for as long as that lasts.
    if (election().busy_member() != nullptr && (!is_member() || !is_out_of_patience_)) stalled_.restart(now);
    if (!election().is_cut_off()) outvoted_.restart(now);

    // What a new worker has followed in vain was the remains of an earlier job.
    if (outvoted_.tick(now, interval) == Deadline::Status::expired && !has_trained_) own_.group = {};
    if (stalled_.tick(now, interval) == Deadline::Status::expired) {
      if (has_trained_ && election().is_cut_off()) {
        return stop({Failure{Failure::Kind::peer_lost, text("this worker cannot go on: after ", settings().join_timeout,
                                                            " (LOCKSTEP_JOIN_TIMEOUT), ", obstacle(),
                                                            " Start the job again from its checkpoint.")}});
      }
      return stop({Failure{Failure::Kind::timeout, text("no group formed within ", settings().join_timeout,
                                                        " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle())}});
    }
    if (!is_warning_due) return;
    actions_.emplace_back(Notice{text("still waiting for a group after ", waiting_.warned_at(), ": ", obstacle())});
  }

  [[nodiscard]] std::string obstacle() {
    return own_.group.generation == 0 ? obstacles_.to_first_group(own_, listed())
                                      : obstacles_.to_next_group(own_, election());
  }

  /// To its neighbours, and in answer to any member that is waiting.
  void tell_all() {
    told_ = own_;
    for (const auto& [id, entry] : others_.all()) {
      const bool is_waiting = entry.last && entry.last->phase == Phase::waiting && entry.suspicion.empty();
      if (!is_neighbour(id) && !is_waiting) continue;
      Send send{entry.address, own_};
      if (entry.suspicion.empty() && election().gossip_of(id) != nullptr) send.gossip.group.members.clear();
      actions_.emplace_back(std::move(send));
    }
    for (const Address& address : listed().to_dial(waiting_.waited())) actions_.emplace_back(Send{address, own_});
  }

  const ControlPlan* plan_;
  WorkerLimits limits_;
  Gossip own_;
  Gossip told_;
  FailureDetector others_;
  Actions actions_;
  std::optional<Stop> ending_;
  bool has_trained_ = false;
  bool has_stopped_ = false;
  bool is_interrupted_ = false;
  bool is_out_of_patience_ = false;
  bool has_warned_of_another_run_ = false;
  Obstacles obstacles_;
  TimePoint founding_;
  Deadline waiting_;   // since this worker left its group; it only warns
  Deadline patience_;  // likewise, for members that are in a long step
  Deadline stalled_;   // since a member was last in a long step
  Deadline outvoted_;  // since a quorum was last heard
  Deadline overtime_;  // since the others finished
  TimePoint next_ballot_;
};

}  // namespace lockstep::detail
