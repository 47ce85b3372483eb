// One worker's side of an elastic job's membership, as a state machine: events and a clock in, actions out.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/net/elastic/acquaintances.hpp>
#include <lockstep/net/elastic/election.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

struct WorkerLimits {
  std::size_t least = 1;
  std::size_t most = kMaxElasticWorkers;
};

/// The listed chief founds the first group once all listed workers are there and new. Each later one is chosen by an
/// `Election` among the members of the one before. A worker votes only after it has left its group, so a group that
/// has a successor lacks a member, and can complete no further collective.
class Council {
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

  Council(const ControlPlan& plan, WorkerLimits limits, std::uint64_t id, TimePoint now)
      : plan_{&plan},
        limits_{limits},
        own_{.from = {id, plan.addresses[plan.self]}, .listed_rank = plan.self, .listed_size = plan.addresses.size()},
        waiting_{now},
        stalled_{now},
        outvoted_{now} {}

  /// The worker is heard, and hears, from here on.
  void begin(TimePoint now) { founding_ = now + founding_delay(*plan_); }

  /// Where the others reach this worker, which may be known only once it has reached one of them.
  void place(const Address& address) { own_.from.address = address; }

  /// For a connection that has just opened.
  [[nodiscard]] const Gossip& own() const noexcept { return own_; }

  /// Whether a new group would be larger than the running one.
  [[nodiscard]] bool has_guests() { return is_member() && election().count_willing(limits_.most) > members().size(); }

  /// After `Stop`: whether every member that is heard has ended too, so that nobody needs this worker's last words.
  [[nodiscard]] bool is_heard_out() const {
    return !own_.has_ended() || std::ranges::all_of(members(), [&](const Delegate& member) {
      const Gossip* const word = others_.last_of(member.id);
      return word == nullptr || word->has_ended() || !others_.doubt_of(member.id).empty();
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
    return think(now);
  }

  /// The connection over which that worker spoke has ended.
  [[nodiscard]] Actions closed(std::uint64_t id, std::string_view why, TimePoint now) {
    others_.closed(id, why);
    return think(now);
  }

  [[nodiscard]] Actions dial_failed(const Address& address, const std::string& why, bool was_refused, TimePoint now) {
    if (address == plan_->addresses.front()) last_seen_ = why;
    if (was_refused) others_.refused(address);
    return think(now);
  }

  /// This worker is out of the group that it entered: waiting for the next, or at the job's end.
  [[nodiscard]] Actions left(Phase phase, Failure cause, std::uint64_t stored, TimePoint now) {
    own_.stored = stored;
    own_.cause = std::move(cause);
    own_.phase = Phase::waiting;
    is_out_of_patience_ = false;
    waiting_.heard(now);
    stalled_.heard(now);
    outvoted_.heard(now);
    next_warning_ = kFirstWarning;
    // What a worker met in a group that has gone on without it says nothing about the job.
    if (phase != Phase::waiting && is_member()) {
      ending_ = Stop{phase == Phase::failed ? std::optional{own_.cause} : std::nullopt};
    }
    return think(now);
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
        overtime_.tick(now, plan_->heartbeat_interval()) >= settings().liveness_timeout) {
      interrupt({Failure::Kind::peer_lost, "the other workers have finished, but their last call did not arrive."});
    }
    told_ = {};
    return think(now);
  }

 private:
  static constexpr std::chrono::seconds kFirstWarning{5};
  static constexpr std::chrono::seconds kLaterWarnings{30};

  [[nodiscard]] const Settings& settings() const noexcept { return plan_->settings; }
  [[nodiscard]] const std::vector<Delegate>& members() const noexcept { return own_.group.members; }
  [[nodiscard]] bool is_member() const { return own_.group.has(own_.from.id); }
  [[nodiscard]] Election election() { return {own_, others_}; }
  [[nodiscard]] std::string name(const Delegate& member) const {
    return worker_name(own_.group.rank_of(member.id), member.address.to_string());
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
    return !gossip.has_ended() && std::ranges::any_of(gossip.group.members, [&](const Delegate& member) {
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
    for (const Delegate& member : members()) {
      if (member.id != own_.from.id) others_.expect(member, now);
    }
    outvoted_.heard(now);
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

  [[nodiscard]] Actions think(TimePoint now) {
    own_.suspects = others_.suspects(!is_member());
    if (is_member()) own_.guests = others_.guests_of(own_.group);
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
    for (const Delegate& member : members()) {
      const Gossip* const word = election().word_of(member.id);
      if (const std::string_view doubt = others_.doubt_of(member.id); !doubt.empty()) {
        interrupt({Failure::Kind::peer_lost, text(name(member), " is lost: ", doubt, ".")});
      } else if (word != nullptr && word->phase == Phase::waiting && !word->cause.message.empty()) {
        interrupt({Failure::Kind::peer_lost, word->cause.message});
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
      const std::vector<Delegate> founders = listed_workers();
      if (now >= founding_ && missing_among(founders).empty())
        adopt({.generation = 1, .job = own_.from.id, .members = founders}, now);
    } else if (is_member()) {
      vote(now);
    }
  }

  /// By their listed rank, with an id of 0 for those who are not there or not new.
  [[nodiscard]] std::vector<Delegate> listed_workers() const {
    std::vector<Delegate> workers(std::min(own_.listed_size, limits_.most));
    for (const auto& [id, entry] : others_.all()) {
      if (!entry.last || !entry.doubt.empty() || entry.last->group.generation != 0) continue;
      if (entry.last->listed_size == own_.listed_size && entry.last->listed_rank < workers.size()) {
        workers[entry.last->listed_rank] = entry.last->from;
      }
    }
    workers[own_.listed_rank] = own_.from;
    return workers;
  }

  [[nodiscard]] std::string missing_among(const std::vector<Delegate>& workers) const {
    std::string names;
    for (std::size_t rank = 0; rank < workers.size(); ++rank) {
      if (workers[rank].id == 0 && names.size() < 400) names += text(names.empty() ? "" : ", ", plan_->name(rank));
    }
    return names;
  }

  void vote(TimePoint now) {
    Election poll = election();
    poll.answer_leaders();
    const auto leader = std::ranges::find_if(members(), [&](const Delegate& each) {
      return poll.is_heard(each.id) && !(is_out_of_patience_ && is_busy(each));
    });
    if (leader->id != own_.from.id) {
      poll.resign();
    } else if (poll.needs_ballot() && (own_.ballot == 0 || now >= next_ballot_)) {
      poll.open_ballot();
      // If two lead, because they do not hear each other, each leaves the other time to win.
      next_ballot_ = now + (plan_->heartbeat_interval() * (1 + (leader - members().begin())));
    }
    const auto has_had_its_say = [&](const Delegate& each) {
      return !poll.is_heard(each.id) || poll.has_voted_for_me(each.id) || is_out_of_patience_;
    };
    if (own_.ballot != 0 && std::ranges::all_of(members(), has_had_its_say)) poll.propose(limits_.least, limits_.most);
    if (const std::optional<Membership> successor = poll.chosen()) adopt(*successor, now);
  }

  /// It is heard, and has not yet left the group: it is in a long step.
  [[nodiscard]] bool is_busy(const Delegate& member) {
    const Gossip* const word = election().word_of(member.id);
    return word != nullptr && word->phase == Phase::training && election().is_heard(member.id);
  }

  [[nodiscard]] const Delegate* busy_member() {
    const auto busy = std::ranges::find_if(members(), [&](const Delegate& member) { return is_busy(member); });
    return busy == members().end() ? nullptr : &*busy;
  }

  /// A member needs a quorum, and a guest any member.
  [[nodiscard]] bool is_cut_off() {
    const auto is_heard = [&](std::uint64_t id) { return election().is_heard(id); };
    if (is_member()) return !own_.group.is_quorum(is_heard);
    return !members().empty() && std::ranges::none_of(members(), is_heard, &Delegate::id);
  }

  void keep_deadlines(TimePoint now) {
    const Duration interval = plan_->heartbeat_interval();
    const Duration waited = waiting_.tick(now, interval);
    is_out_of_patience_ = waited >= settings().progress_timeout;
    // A guest of a running job may stand by for as long as that lasts.
    if (busy_member() != nullptr && (!is_member() || !is_out_of_patience_)) stalled_.heard(now);
    if (!is_cut_off()) outvoted_.heard(now);

    if (outvoted_.tick(now, interval) >= settings().liveness_timeout) {
      if (has_trained_)
        return stop({Failure{Failure::Kind::peer_lost, text("this worker cannot go on: ", obstacle(),
                                                            " Start the job again from its checkpoint.")}});
      own_.group = {};  // what it followed was the remains of an earlier job
    }
    if (stalled_.tick(now, interval) >= settings().join_timeout) {
      return stop({Failure{Failure::Kind::timeout, text("no group formed within ", settings().join_timeout,
                                                        " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle())}});
    }
    if (waited < next_warning_) return;
    next_warning_ = waited + std::max<Duration>(kLaterWarnings, waited);
    actions_.emplace_back(Notice{
        text("still waiting for a group after ", std::chrono::floor<std::chrono::seconds>(waited), ": ", obstacle())});
  }

  [[nodiscard]] std::string obstacle() {
    if (own_.group.generation == 0) {
      if (plan_->self == 0)
        return text("no word from ", missing_among(listed_workers()),
                    ". Check that all have started, and can reach this worker.");
      if (!is_listed_rank_heard(0)) return text("there is no word from ", plan_->name(0), ": ", last_seen_, ".");
      return text("the chief is waiting for all of its ", own_.listed_size, " workers; see its output.");
    }
    if (is_cut_off()) {
      const auto heard =
          std::ranges::count_if(members(), [&](const Delegate& each) { return election().is_heard(each.id); });
      return text("it hears ", heard, " of the ", members().size(), " workers of group ", own_.group.generation,
                  is_member() ? ", itself included, and a new group needs a majority, or the half with the chief. The "
                                "others may be going on behind a cut in the network."
                              : ", which went on without it.");
    }
    if (!is_member())
      return text("the job takes new workers when it commits, up to ", limits_.most, ", if they reach all of its own.");
    if (const Delegate* const busy = busy_member()) return text(name(*busy), " has not reached its next collective.");
    const std::size_t willing = election().count_willing(limits_.most);
    if (willing >= limits_.least) return "the workers do not all hear each other.";
    return text("only ", counted(willing, "worker"),
                " would be in it, and LOCKSTEP_MIN_WORKERS (the option min_workers) is ", limits_.least, ".");
  }

  [[nodiscard]] bool is_listed_rank_heard(std::size_t rank) const {
    return rank == plan_->self || std::ranges::any_of(others_.all(), [&](const auto& each) {
             return each.second.last && each.second.last->listed_rank == rank && each.second.doubt.empty();
           });
  }

  /// Also the listed addresses where nobody is heard, so that a worker who is started again there finds the job.
  void tell_all() {
    told_ = own_;
    std::set<std::string> told{own_.from.address.to_string()};
    for (const auto& [id, entry] : others_.all()) {
      told.insert(entry.address.to_string());
      Send send{entry.address, own_};
      if (entry.doubt.empty() && election().word_of(id) != nullptr) send.gossip.group.members.clear();
      actions_.emplace_back(std::move(send));
    }
    for (std::size_t rank = 0; rank < plan_->addresses.size(); ++rank) {
      Address address = plan_->addresses[rank];
      if (address.port == 0 || is_listed_rank_heard(rank)) continue;
      for (int ports = rank == 0 ? plan_->chief_ports : 1; ports > 0; --ports, ++address.port) {
        if (!told.contains(address.to_string())) actions_.emplace_back(Send{address, own_});
      }
    }
  }

  const ControlPlan* plan_;
  WorkerLimits limits_;
  Gossip own_;
  Gossip told_;
  Acquaintances others_;
  Actions actions_;
  std::optional<Stop> ending_;
  std::string last_seen_ = "no answer yet";
  bool has_trained_ = false;
  bool has_stopped_ = false;
  bool is_interrupted_ = false;
  bool is_out_of_patience_ = false;
  bool has_warned_of_another_run_ = false;
  TimePoint founding_;
  SilenceMeter waiting_;
  SilenceMeter stalled_;
  SilenceMeter outvoted_;
  SilenceMeter overtime_;
  Duration next_warning_ = kFirstWarning;
  TimePoint next_ballot_;
};

}  // namespace lockstep::detail
