// An elastic job on a virtual clock: real `Council`s, wired as `CouncilThread` wires them, under a model of training.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/net/elastic/council.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "simulation/agenda.hpp"
#include "simulation/schedule.hpp"

namespace lockstep::simulation {

/// A commit is modelled as the real one works: each member stores the step and tells the others, and has committed once
/// it has heard from all. Nothing tells a member of a failure but its council.
class MembershipWorld {
 public:
  static constexpr Duration kLiveness = 2s;
  static constexpr Duration kStep = 300ms;

  struct Worker {
    Worker(const Roster& roster, const Settings& settings, WorkerLimits limits, std::uint64_t id, TimePoint now)
        : process{.id = id}, plan{roster, settings}, council{plan, limits, id, now} {}

    Process process;
    ControlPlan plan;
    Council council;
    Membership group{};  ///< Generation 0 while it is in none.
    std::uint32_t last_generation = 0;
    std::uint64_t stored = 0;
    std::uint64_t step = 0;
    std::map<std::pair<std::uint32_t, std::uint64_t>, std::size_t> arrivals{};  ///< At a generation's step.
    std::set<std::pair<std::uint32_t, std::uint64_t>> regroupings{};
    std::optional<Council::Stop> end{};
  };

  MembershipWorld(std::uint64_t seed, std::size_t hosts, WorkerLimits limits, std::uint64_t steps, std::ostream* trace)
      : agenda{trace}, dice{seed}, hosts_{hosts}, limits_{limits}, last_step_{steps} {}

  /// Starts a new process on `host`, whose last one is dead.
  void start(std::size_t host) {
    Roster roster{.rank = static_cast<int>(host)};
    for (std::size_t each = 0; each < hosts_; ++each)
      roster.addresses.push_back({"h", static_cast<std::uint16_t>(each + 1)});
    Worker& worker = workers.emplace_back(roster, Settings{.join_timeout = 20s, .liveness_timeout = kLiveness}, limits_,
                                          workers.size() + 1, agenda.now());
    on_host[host] = &worker;
    worker.council.begin(agenda.now());
    tick(worker);
  }

  void crash(Worker& worker) {
    if (!std::exchange(worker.process.is_alive, false)) return;
    agenda.trace(worker.process, "ends");
    for (const auto& entry : on_host) {
      deliver(worker, *entry.second, [this, id = worker.process.id](Worker& to) {
        perform(to, to.council.closed(id, "it closed the connection", agenda.now()));
      });
    }
  }

  /// Nothing gets from one host to the other for so long. With `rejects`, a firewall refuses, and resets.
  void cut(std::size_t from, std::size_t to, Duration length, bool rejects) {
    cuts_[{from, to}] = {std::max(cuts_[{from, to}].first, agenda.now() + length), rejects};
    if (!rejects || !on_host.contains(from) || !on_host.contains(to)) return;
    Worker& hearer = *on_host[to];
    agenda.after(
        {},
        [this, &hearer, id = on_host[from]->process.id] {
          perform(hearer, hearer.council.closed(id, "reset", agenda.now()));
        },
        &hearer.process);
  }

  Agenda agenda;
  Dice dice;
  std::deque<Worker> workers;
  std::map<std::size_t, Worker*> on_host;
  std::map<std::uint32_t, Membership> groups;           ///< Of the first job.
  std::map<std::uint64_t, std::uint32_t> committed_by;  ///< Each step's generation.
  std::vector<std::string> violations;
  std::function<void(Worker&)> on_vote;    ///< When a worker has left a group that failed.
  std::function<void(Worker&)> on_choice;  ///< When it knows of the next, and has told nobody yet.

 private:
  /// In order between two hosts, and now and then slowly.
  void deliver(const Worker& from, Worker& to, std::function<void(Worker&)> task) {
    const std::pair link{from.plan.self, to.plan.self};
    if (agenda.now() < cuts_[link].first) return;
    TimePoint& due = last_due_[link];
    due = std::max(due, agenda.now() + dice.up_to(dice.one_in(40) ? 300ms : 2ms));
    agenda.at(due, [&to, task = std::move(task)] { task(to); }, &to.process);
  }

  void send(Worker& from, const Council::Send& message) {
    const auto found = on_host.find(message.to.port - 1U);
    const auto [until, rejects] = cuts_[{from.plan.self, message.to.port - 1U}];
    const bool is_cut = agenda.now() < until;
    if (is_cut ? rejects : found == on_host.end() || !found->second->process.is_alive) {
      if (!dice.one_in(4)) return;  // a dialler tries less often than gossip comes
      agenda.after(
          1ms,
          [this, &from, to = message.to] {
            perform(from, from.council.dial_failed(to, "refused", true, agenda.now()));
          },
          &from.process);
    } else if (!is_cut) {
      deliver(from, *found->second,
              [this, gossip = message.gossip](Worker& to) { perform(to, to.council.received(gossip, agenda.now())); });
    }
  }

  void tick(Worker& worker) {
    perform(worker, worker.council.tick(agenda.now()));
    agenda.after(worker.plan.heartbeat_interval(), [this, &worker] { tick(worker); }, &worker.process);
  }

  void perform(Worker& worker, Council::Actions actions) {
    for (Council::Action& action : actions) {
      std::visit(Overloaded{[&](const Council::Send& message) { send(worker, message); },
                            [&](const Council::Enter& enter) { this->enter(worker, enter); },
                            [&](const Council::Interrupt& interrupt) { leave_soon(worker, interrupt.cause); },
                            [&](const Council::Stop& stop) { this->stop(worker, stop); },
                            [&](const Notice& notice) { agenda.trace(worker.process, notice.text); }},
                 action);
    }
  }

  void stop(Worker& worker, const Council::Stop& how) {
    agenda.trace(worker.process, "stops: ", how.failure ? how.failure->message : "finished");
    worker.end = how;
    agenda.after(20ms, [this, &worker] { crash(worker); }, &worker.process);
  }

  void enter(Worker& worker, const Council::Enter& enter) {
    const Membership& group = enter.group;
    agenda.trace(worker.process, "enters group ", group.generation, " of ", group.members.size());
    if (worker.group.generation != 0) violations.emplace_back("a worker is in two groups");
    if (group.members.size() < limits_.least || group.members.size() > limits_.most)
      violations.emplace_back("a group's size is out of bounds");
    if (!groups.empty() && groups.begin()->second.job != group.job) return crash(worker);  // a restart of all workers
    if (groups.try_emplace(group.generation, group).first->second != group)
      violations.emplace_back("a generation has two memberships");
    const std::uint32_t last = std::exchange(worker.last_generation, group.generation);
    if (!enter.is_new && successors_.try_emplace(last, group.generation).first->second != group.generation) {
      violations.emplace_back("a group has two successors");
    }
    if (on_choice && last != 0) on_choice(worker);
    if (enter.is_new) worker.stored = 0;
    worker.group = group;
    worker.step = 0;
    announce(worker);
  }

  /// Step 0 is the forming of the group, and the passing on of the state.
  void announce(Worker& worker) {
    const std::pair place{worker.group.generation, worker.step};
    const bool regroups =
        worker.step != 0 && worker.group.rank_of(worker.process.id) == 0 && worker.council.has_guests();
    if (worker.step == 0) offered_[place.first] = std::max(offered_[place.first], worker.stored);
    for (const Delegate& member : worker.group.members) reach(worker, workers[member.id - 1], place, regroups);
  }

  /// The data links are TCP: what a cut holds up comes after it.
  void reach(Worker& from, Worker& to, std::pair<std::uint32_t, std::uint64_t> place, bool regroups) {
    const TimePoint due = std::max(agenda.now(), cuts_[{from.plan.self, to.plan.self}].first) + dice.up_to(3ms);
    agenda.at(
        due,
        [=, this, &to] {
          ++to.arrivals[place];
          if (regroups) to.regroupings.insert(place);
          if (place == std::pair{to.group.generation, to.step} && to.arrivals[place] == to.group.members.size())
            complete(to);
        },
        &to.process);
  }

  void complete(Worker& worker) {
    const std::uint32_t generation = worker.group.generation;
    if (worker.step == 0) {
      if (offered_[generation] < worker.group.floor) {
        return leave(worker, Gossip::Phase::failed, {Failure::Kind::system, "the state is lost"});
      }
      worker.stored = offered_[generation];
    } else if (const auto first = committed_by.try_emplace(worker.step, generation).first;
               first->second != generation) {
      violations.push_back(
          text("groups ", first->second, " and ", generation, " have both committed step ", worker.step));
    }
    if (worker.regroupings.contains({generation, worker.step})) return leave(worker, Gossip::Phase::waiting, {});
    if (worker.stored >= last_step_) return leave(worker, Gossip::Phase::finished, {});
    agenda.after(
        kStep + dice.up_to(20ms),
        [this, &worker, generation] {
          if (worker.group.generation != generation) return;
          worker.step = ++worker.stored;
          announce(worker);
        },
        &worker.process);
  }

  /// At its next collective.
  void leave_soon(Worker& worker, const Failure& cause) {
    agenda.after(
        dice.up_to(dice.one_in(10) ? 1s : 5ms),
        [=, this, &worker, generation = worker.group.generation] {
          if (generation == 0 || worker.group.generation != generation) return;
          leave(worker, Gossip::Phase::waiting, cause);
          if (on_vote) on_vote(worker);
        },
        &worker.process);
  }

  void leave(Worker& worker, Gossip::Phase phase, const Failure& cause) {
    agenda.trace(worker.process, "leaves at step ", worker.stored, " ", cause.message);
    worker.group = {};
    perform(worker, worker.council.left(phase, cause, worker.stored, agenda.now()));
  }

  std::size_t hosts_;
  WorkerLimits limits_;
  std::uint64_t last_step_;
  std::map<std::pair<std::size_t, std::size_t>, std::pair<TimePoint, bool>> cuts_;
  std::map<std::pair<std::size_t, std::size_t>, TimePoint> last_due_;
  std::map<std::uint32_t, std::uint64_t> offered_;
  std::map<std::uint32_t, std::uint32_t> successors_;
};

}  // namespace lockstep::simulation
