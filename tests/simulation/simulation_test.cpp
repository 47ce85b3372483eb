// The control protocol, with its real wiring, under seeded faults.
//
// LOCKSTEP_SIMULATION_SEEDS=17 replays one schedule with a trace, and LOCKSTEP_SIMULATION_SEEDS=1-50000 runs a range.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <lockstep/net/control/control_client.hpp>
#include <lockstep/net/control/coordinator.hpp>
#include <string>
#include <variant>

#include "simulation/judge.hpp"
#include "simulation/schedule.hpp"
#include "simulation/seeds.hpp"
#include "simulation/simulator.hpp"

namespace lockstep::simulation {
namespace {

/// Counts of schedules.
struct Tally {
  void add(const Schedule& schedule, const History& history, const Judge& judge) {
    const bool has_finished = judge.finishers() == schedule.workers;
    const auto any_fails_with = [&history](Failure::Kind kind) {
      return std::ranges::any_of(history.lives, [kind](const Life& life) { return life.failure.kind == kind; });
    };
    const auto count = [](std::size_t& counter, bool holds) { counter += holds ? 1 : 0; };
    ++all;
    count(finished, has_finished);
    count(harmless_faults, judge.is_harmless() && !history.strikes.empty());
    count(single_losses, judge.is_single_loss());
    count(losses, any_fails_with(Failure::Kind::peer_lost));
    count(timeouts, any_fails_with(Failure::Kind::timeout));
    count(refusals, any_fails_with(Failure::Kind::config));
    count(has_finished ? largest_finished : largest_failed, schedule.workers == Schedule::kMaxWorkers);
  }

  [[nodiscard]] std::string summary() const {
    return text(counted(all, "schedule"), ": ", finished, " finished and ", all - finished,
                " did not (of the largest, ", largest_finished, " and ", largest_failed, "); ", harmless_faults,
                " had harmless faults, ", single_losses, " one crash or absence, ", losses, " a lost peer, ", timeouts,
                " a timeout, ", refusals, " a refusal");
  }

  std::size_t all = 0;
  std::size_t finished = 0;
  std::size_t harmless_faults = 0;
  std::size_t single_losses = 0;
  std::size_t losses = 0;
  std::size_t timeouts = 0;
  std::size_t refusals = 0;
  std::size_t largest_finished = 0;
  std::size_t largest_failed = 0;
};

}  // namespace

TEST_CASE("every schedule ends with all workers formed, or all told why") {
  const auto [first, last] = chosen_seeds();
  Tally tally;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const Schedule schedule{seed};
    const std::string replay = text("LOCKSTEP_SIMULATION_SEEDS=", seed, " replays this: ", schedule.summary());
    INFO(replay);
    const History history = Simulator::run(schedule, first == last ? &std::cout : nullptr);
    const Judge judge{schedule, history};
    if (!judge.first_complaint().empty()) FAIL_CHECK(judge.first_complaint());
    tally.add(schedule, history, judge);
  }
  std::cout << tally.summary() << '\n';

  // A simulator whose schedules all end alike would pass, and show nothing.
  if (tally.all < 90) return;
  CHECK(tally.finished > tally.all / 5);
  CHECK(tally.losses > tally.all / 5);
  CHECK(tally.timeouts > tally.all / 10);
  CHECK(tally.refusals > tally.all / 20);
  CHECK(tally.single_losses > tally.all / 20);
  CHECK(tally.harmless_faults > tally.all / 40);
  CHECK(tally.largest_finished >= tally.all / 1000);
  CHECK(tally.largest_failed >= tally.all / 1000);
}

TEST_CASE("an outage of up to 90% of a liveness limit of 20 s or more ends no job") {
  const Seeds seeds = chosen_seeds(10);
  for (std::uint64_t seed = seeds.first; seed <= seeds.last; ++seed) {
    const Schedule schedule = Schedule::with_outage(seed);
    const std::string replay = text("LOCKSTEP_SIMULATION_SEEDS=", seed, " replays this: ", schedule.summary());
    INFO(replay);
    const History history = Simulator::run(schedule, seeds.trace());
    const Judge judge{schedule, history};
    CHECK(history.strikes.size() == 1);
    CHECK(judge.first_complaint() == "");
    CHECK(judge.finishers() == schedule.workers);
  }
}

TEST_CASE("a worker whose welcome was held up may call again, but nobody takes the rank of one that has spoken") {
  const ControlPlan plan{{.addresses = {address_of(0), address_of(1), address_of(2)}}, {}};
  Coordinator coordinator{plan};
  TimePoint now;
  for (const std::size_t worker : {1U, 2U}) static_cast<void>(coordinator.joined(worker, now));
  static_cast<void>(coordinator.received(2, Heartbeat{}, now));
  CHECK(coordinator.admission(1) == Coordinator::Admission::later);
  while (now < TimePoint{} + kSilenceWarning) static_cast<void>(coordinator.tick(now += plan.heartbeat_interval()));
  CHECK(coordinator.admission(1) == Coordinator::Admission::granted);
  CHECK(coordinator.admission(2) == Coordinator::Admission::taken);
}

TEST_CASE("a worker that the chief has left still learns of a failure that it finds itself") {
  // Too narrow a gap for a few thousand schedules to be sure of.
  const ControlPlan plan{{.addresses = {{"node-0", 1}, {"node-1", 1}}, .rank = 1}, {}};
  ControlClient member{plan, {}};
  member.connected({});
  CHECK(member.received(Status{}, {}).size() == 1);
  member.formed();
  CHECK(std::holds_alternative<Departure>(member.received(Departure{.worker = 0}, {}).at(0)));
  CHECK(member.closed("it closed the connection").empty());
  const ControlClient::Actions actions = member.fail({Failure::Kind::peer_lost, "a link broke"});
  REQUIRE(actions.size() == 1);
  CHECK(std::get<Failure>(actions.front()).message == "a link broke");
}

}  // namespace lockstep::simulation
