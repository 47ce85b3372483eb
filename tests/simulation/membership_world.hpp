// An elastic job on the simulated network: real `MembershipNode`s, their launcher, and the judge of their safety.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/net/elastic/membership_node.hpp>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "simulation/group_run.hpp"
#include "simulation/simulated_network.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

struct ElasticJob {
  std::size_t hosts = 2;
  std::size_t least = 1;
  std::uint64_t steps = 40;
  Duration liveness_limit = 2s;
  Duration join_limit = 20s;
  /// Whether it reports each process that it has seen end, with the position that this one recorded last.
  bool has_launcher = false;
};

class MembershipWorld : public World {
 public:
  struct Worker {
    Worker(World& world, std::size_t id, const Roster& roster, const Settings& settings)
        : process{.id = id, .host = static_cast<std::size_t>(roster.rank)},
          plan{roster, settings},
          network{world, process, plan} {}

    [[nodiscard]] bool has_finished() const { return end && !end->failure; }

    Process process;
    ControlPlan plan;
    SimulatedNetwork network;
    std::optional<MembershipNode> membership;
    std::optional<GroupRun> run;
    std::uint32_t last_generation = 0;
    std::uint32_t position = 0;
    bool can_record = true;
    std::uint64_t stored = 0;
    bool has_joiners = false;
    std::optional<MembershipProtocol::Stop> end;
  };

  /// The workers start within 200 ms.
  MembershipWorld(std::uint64_t seed, const ElasticJob& own_job, std::ostream* trace)
      : World{seed, {.usual = 2ms, .rare = 100ms}, trace}, job{own_job} {
    for (std::size_t host = 0; host < job.hosts; ++host) {
      agenda.after(dice.up_to(200ms), [this, host] { start(host); });
    }
  }

  /// Starts a new process on `host`, whose last one is dead.
  void start(std::size_t host) {
    Worker& worker = workers.emplace_back(*this, workers.size() + 1, listed(host), settings());
    agenda.trace(worker.process, "starts on host ", host);
    on_host[host] = &worker;
    worker.membership.emplace(worker.network.links(), worker.plan, WorkerLimits{job.least, job.hosts},
                              worker.process.id, events_of(worker));
  }

  void crash(Worker& worker, bool sends_fins = true) {
    if (!worker.process.is_alive) return;
    agenda.trace(worker.process, "ends");
    tcp.kill(worker.process, sends_fins);
    if (job.has_launcher && !worker.has_finished()) report_death(worker.process.id, worker.position);
  }

  /// To each worker at a moment of its own, whatever is cut.
  void report_death(std::uint64_t id, std::uint32_t generation) {
    for (Worker& each : workers) {
      const auto tell = [=, &each] { each.membership->member_died(id, generation); };
      agenda.after(dice.up_to(dice.one_in(4) ? 3s : 10ms), tell, &each.process);
    }
  }

  /// For long enough that every worker should have ended.
  void run() {
    agenda.run(TimePoint{} + (15 * job.join_limit));
    if (std::ranges::any_of(workers, [](const Worker& each) { return each.process.is_alive; })) {
      violations.emplace_back("a worker hangs");
    }
  }

  [[nodiscard]] std::size_t finishers() const {
    return static_cast<std::size_t>(std::ranges::count_if(workers, &Worker::has_finished));
  }

  ElasticJob job;
  std::deque<Worker> workers;  ///< By their ids, from 1.
  std::map<std::size_t, Worker*> on_host;
  std::map<std::uint32_t, Membership> groups;  ///< Of the first job.
  std::vector<std::string> violations;
  std::function<void(Worker&)> on_vote;               ///< When a worker has left a group that failed.
  std::function<void(Worker&)> on_choice;             ///< When it knows of the next, and has told nobody yet.
  std::function<void(std::uint64_t step)> on_commit;  ///< When the first worker has committed it.

 private:
  [[nodiscard]] Settings settings() const {
    return {.join_timeout = job.join_limit, .liveness_timeout = job.liveness_limit};
  }

  [[nodiscard]] Roster listed(std::size_t host) const {
    Roster roster{.rank = static_cast<int>(host)};
    for (std::size_t each = 0; each < job.hosts; ++each) roster.addresses.push_back(address_of(each));
    return roster;
  }

  [[nodiscard]] MembershipNode::Events events_of(Worker& worker) {
    return {.on_enter = [this, &worker](const MembershipProtocol::Enter& turn) { enter(worker, turn); },
            .on_stop = [this, &worker](const MembershipProtocol::Stop& how) { stop(worker, how); },
            .on_interrupt =
                [&worker](const Failure& cause) {
                  if (worker.run) worker.run->fail(cause);
                },
            .on_joiners = [&worker](bool has_joiners) { worker.has_joiners = has_joiners; },
            .on_position = [&worker](std::uint64_t /*id*/, std::uint32_t generation) -> std::optional<Failure> {
              if (!worker.can_record) return Failure{Failure::Kind::system, "no room"};
              worker.position = generation;
              return std::nullopt;
            }};
  }

  void stop(Worker& worker, const MembershipProtocol::Stop& how) {
    if (!worker.process.is_alive) return;
    agenda.trace(worker.process, "stops: ", how.failure ? how.failure->message : "finished");
    worker.end = how;
    worker.network.await([&worker] { return worker.membership->may_end(); }, 1s, [this, &worker] { crash(worker); });
  }

  void enter(Worker& worker, const MembershipProtocol::Enter& turn) {
    if (!worker.process.is_alive) return;
    const Membership& group = turn.group;
    agenda.trace(worker.process, "enters group ", group.generation, " of ", group.members.size());
    if (worker.run) {
      violations.emplace_back("a worker is in two groups");
      return;
    }
    if (worker.position < group.generation) violations.emplace_back("a worker is ahead of its position");
    if (group.members.size() < job.least || group.members.size() > job.hosts) {
      violations.emplace_back("a group's size is out of bounds");
    }
    if (!groups.empty() && groups.begin()->second.job != group.job) return crash(worker);  // a restart of all workers
    if (groups.try_emplace(group.generation, group).first->second != group) {
      violations.emplace_back("a generation has two memberships");
    }
    const std::uint32_t last = std::exchange(worker.last_generation, group.generation);
    if (!turn.is_new && successors_.try_emplace(last, group.generation).first->second != group.generation) {
      violations.emplace_back("a group has two successors");
    }
    if (on_choice && last != 0) on_choice(worker);
    if (turn.is_new) worker.stored = 0;
    train(worker, group);
  }

  void train(Worker& worker, const Membership& group) {
    Roster roster{.rank = static_cast<int>(group.rank_of(worker.process.id)), .generation = group.generation};
    for (const MemberId& member : group.members) roster.addresses.push_back(member.address);
    worker.run.emplace(
        worker.network, dice, ControlPlan{roster, settings()}, group.floor, job.steps, worker.stored,
        GroupRun::Events{
            .has_joiners = [&worker] { return worker.has_joiners; },
            .on_commit = [this, &worker, own = group](std::uint64_t step) { commit(worker, own, step); },
            .on_end = [this, &worker](Gossip::Phase phase, const Failure& cause) { leave(worker, phase, cause); }});
  }

  /// A group is told by its members too, since two that have split may have one generation.
  void commit(const Worker& worker, const Membership& group, std::uint64_t step) {
    if (!worker.process.is_alive) return;
    const auto [first, is_new] = committed_by_.try_emplace(step, group);
    if (first->second != group) violations.push_back(text("two groups have committed step ", step));
    if (is_new && on_commit) on_commit(step);
  }

  void leave(Worker& worker, Gossip::Phase phase, const Failure& cause) {
    agenda.trace(worker.process, "leaves at step ", worker.stored, " ", cause.message);
    worker.run.reset();
    worker.membership->leave_group(phase, cause, worker.stored);
    if (on_vote && phase == Gossip::Phase::waiting && !cause.message.empty()) on_vote(worker);
  }

  std::map<std::uint64_t, Membership> committed_by_;  // by step
  std::map<std::uint32_t, std::uint32_t> successors_;
};

}  // namespace lockstep::simulation
