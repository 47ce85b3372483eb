// Starts the processes of a schedule and deals out its faults.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/net/plan.hpp>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "simulation/history.hpp"
#include "simulation/schedule.hpp"
#include "simulation/worker.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

class Simulator {
 public:
  /// `trace` may be null.
  [[nodiscard]] static History run(const Schedule& schedule, std::ostream* trace) {
    Simulator simulator{schedule, trace};
    simulator.world_.agenda.run(TimePoint{} + (5 * schedule.join_limit) + (20 * schedule.liveness_limit));
    return std::move(simulator.history_);
  }

 private:
  Simulator(const Schedule& schedule, std::ostream* trace)
      : schedule_{&schedule}, world_{~schedule.seed, {schedule.delay}, trace} {
    world_.on_step = [this](const Step& step) { observe(step); };
    std::vector<Life>& lives = history_.lives;
    for (std::size_t rank = 0; rank < schedule.workers; ++rank) lives.push_back({rank});
    for (const Intruder& intruder : schedule.intruders) lives.push_back({intruder.rank, intruder.kind});
    steps_.resize(lives.size());

    ControlPlan plan = plan_of(roster(), secret());
    for (plan.self = 0; plan.self < schedule.workers; ++plan.self) {
      launch(plan, lateness(plan.self) + world_.dice.up_to(Schedule::kStartSpread));
    }
    for (const Intruder& intruder : schedule.intruders) launch(plan_of(intruder), intruder.start);
    for (const Fault& fault : schedule_->faults) {
      if (fault.kind == Fault::Kind::late) {
        history_.strikes.push_back({fault, {}});
      } else if (fault.step == 0) {
        world_.agenda.after(fault.at, [this, &fault] { strike(fault); });
      }
    }
  }

  [[nodiscard]] std::string secret() const { return schedule_->has_secret ? "open sesame" : ""; }

  [[nodiscard]] Roster roster() const {
    Roster roster{.job = "this run"};
    for (std::size_t rank = 0; rank < schedule_->workers; ++rank) {
      roster.addresses.push_back(address_of(rank));
    }
    return roster;
  }

  [[nodiscard]] ControlPlan plan_of(const Roster& roster, const std::string& secret) const {
    const Schedule& schedule = *schedule_;
    return {roster,
            {.join_timeout = schedule.join_limit, .liveness_timeout = schedule.liveness_limit, .secret = secret}};
  }

  [[nodiscard]] ControlPlan plan_of(const Intruder& intruder) const {
    using enum Intruder::Kind;
    Roster own = roster();
    own.rank = static_cast<int>(intruder.rank);
    if (intruder.kind == other_job) own.job = "an earlier run";
    if (intruder.kind == other_size) own.addresses.push_back({"one-more", 1});
    if (intruder.kind == other_addresses) own.addresses.back().port = 2;
    if (intruder.kind == other_secret) return plan_of(own, "open barley");
    return plan_of(own, intruder.kind == no_secret ? "" : secret());
  }

  [[nodiscard]] Duration lateness(std::size_t rank) const {
    for (const Fault& fault : schedule_->faults) {
      if (fault.kind == Fault::Kind::late && fault.victim == rank) return fault.length;
    }
    return {};
  }

  void launch(const ControlPlan& plan, Duration start) {
    const std::size_t id = workers_.size();
    Worker& worker = workers_.emplace_back(world_, *schedule_, id, plan, history_.lives.at(id));
    world_.agenda.after(start, [&worker] { worker.start(); }, &worker.process());
  }

  void observe(const Step& step) {
    if (step.process->id == 0) {
      Life& life = history_.lives[step.peer->id];
      const bool is_handshake = step.carries<Hello>() || step.carries<Welcome>() || step.carries<Refusal>();
      if (step.is_sending && step.carries<Welcome>()) life.welcomed = std::min(life.welcomed, world_.agenda.now());
      if (!step.is_sending && !is_handshake) life.confirmed = std::min(life.confirmed, world_.agenda.now());
    }
    count_step(*step.process);
  }

  void count_step(const Process& process) {
    const std::size_t step = ++steps_[process.id];
    for (const Fault& fault : schedule_->faults) {
      if (fault.kind != Fault::Kind::late && fault.victim == process.id && fault.step == step) strike(fault);
    }
  }

  void strike(const Fault& fault) {
    using enum Fault::Kind;
    Worker& worker = workers_[fault.victim];
    Process& process = worker.process();
    if (fault.kind == quit || fault.kind == error) {
      world_.agenda.after(0s, [this, &fault] { act_out(fault); }, &process);
      return;
    }
    record(fault);
    if (fault.kind == crash) world_.tcp.kill(process);
    if (fault.kind == reset) world_.tcp.reset(process);
    if (fault.kind == freeze) world_.agenda.freeze(process, fault.length);
    if (fault.kind == outage) world_.paths.cut_all(fault.length);
    if (fault.kind == cut || fault.kind == cut_in) world_.paths.cut(Paths::kAnyHost, process.host, fault.length);
    if (fault.kind == cut || fault.kind == cut_out) world_.paths.cut(process.host, Paths::kAnyHost, fault.length);
    if (fault.kind != pause) return;
    for (Worker& each : workers_) world_.agenda.freeze(each.process(), fault.length);
  }

  /// What the victim does itself, between two of its events.
  void act_out(const Fault& fault) {
    const Life& life = history_.lives[fault.victim];
    if (life.started == kNever || life.ended() != kNever) return;
    record(fault);
    Worker& worker = workers_[fault.victim];
    fault.kind == Fault::Kind::quit ? worker.leave() : worker.fail({Failure::Kind::system, fault.name()});
  }

  void record(const Fault& fault) {
    world_.agenda.trace(workers_[fault.victim].process(), "is struck: ", fault.name());
    history_.strikes.push_back({fault, world_.agenda.now()});
  }

  const Schedule* schedule_;
  World world_;
  History history_;
  std::deque<Worker> workers_;
  std::vector<std::size_t> steps_;
};

}  // namespace lockstep::simulation
