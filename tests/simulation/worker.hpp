// The real `ControlNode`, under a program that forms, works for a while and leaves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/control/control_node.hpp>
#include <optional>
#include <utility>

#include "simulation/history.hpp"
#include "simulation/schedule.hpp"
#include "simulation/simulated_network.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

class Worker {
 public:
  /// `id` is its host too: its rank, or beyond the ranks for an intruder.
  Worker(World& world, const Schedule& schedule, std::size_t id, ControlPlan plan, Life& life)
      : world_{&world}, schedule_{&schedule}, process_{.id = id, .host = id}, plan_{std::move(plan)}, life_{&life} {}

  [[nodiscard]] Process& process() { return process_; }

  void start() {
    world_->agenda.trace(process_, "starts as worker ", plan_.self);
    life_->started = now();
    if (plan_.self == 0) life_->confirmed = now();
    network_.emplace(*world_, process_, plan_);
    node_.emplace(network_->links(), plan_, events());
    advance();
  }

  /// As a broken data link does.
  void fail(const Failure& failure) { node_->fail(failure); }

  void leave() {
    if (life_->left != kNever) return;
    world_->agenda.trace(process_, "leaves");
    life_->left = now();
    node_->leave(0);
    world_->tcp.stop_listening(process_);
    network_->await([this] { return node_->has_left(); }, kGoodbye, [this] { world_->tcp.kill(process_); });
  }

 private:
  static constexpr Duration kGoodbye = 1s;
  /// The longest from a worker's failure, or the end of its work, to its leaving.
  static constexpr Duration kUnwinding = 300ms;

  [[nodiscard]] TimePoint now() const { return world_->agenda.now(); }
  void after(Duration pause, Task task) { world_->agenda.after(pause, std::move(task), &process_); }

  /// A process can crash between any two messages, and its node then runs on to the end of that turn.
  [[nodiscard]] ControlNode::Events events() {
    return {.on_round =
                [this](const WorkerInfos& infos) {
                  if (process_.is_alive) end_round(infos);
                },
            .on_heartbeat = [this](const Heartbeat& /*job*/) { life_->joined = std::min(life_->joined, now()); },
            .on_departure =
                [this](Departure departure) {
                  if (departure.worker == 0) life_->saw_chief_leave = now();
                },
            .on_failure =
                [this](const Failure& failure) {
                  if (process_.is_alive) adopt(failure);
                },
            .own_heartbeat = [] { return Heartbeat{}; }};
  }

  void adopt(const Failure& failure) {
    if (life_->ended() != kNever) return;
    world_->agenda.trace(process_, "fails: ", failure.message);
    life_->failed = now();
    life_->failure = failure;
    after(world_->dice.up_to(kUnwinding), [this] { leave(); });
  }

  void end_round(const WorkerInfos& infos) {
    std::uint64_t digest = 0;
    for (std::size_t worker = 0; worker < infos.of_workers.size(); ++worker) {
      const WorkerInfo& info = infos.of_workers[worker];
      digest = (digest * 1'000'003) + info.token;
      life_->got_wrong_profile |= info.first_on_host != worker || info.machine != life_->rounds.size();
    }
    life_->rounds.push_back(digest);
    advance();
  }

  void advance() {
    after(world_->dice.up_to(Schedule::kThought), [this] {
      if (life_->ended() != kNever) return;
      const std::size_t round = life_->rounds.size();
      if (round < schedule_->rounds) {
        node_->offer({.token = process_.id, .machine = round, .first_on_host = plan_.self});
        return;
      }
      node_->formed();
      life_->formed = now();
      after(schedule_->work + world_->dice.up_to(kUnwinding), [this] { leave(); });
    });
  }

  World* world_;
  const Schedule* schedule_;
  Process process_;
  ControlPlan plan_;
  Life* life_;
  std::optional<SimulatedNetwork> network_;
  std::optional<ControlNode> node_;
};

}  // namespace lockstep::simulation
