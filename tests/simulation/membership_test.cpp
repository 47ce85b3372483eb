// An elastic job's membership protocol under seeded crashes, freezes and partitions.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "simulation/membership_world.hpp"
#include "simulation/seeds.hpp"

namespace lockstep::simulation {
namespace {

[[nodiscard]] Paths::State any_cut(Dice& dice) { return dice.pick({Paths::State::dropping, Paths::State::rejecting}); }

void kill_and_maybe_restart(MembershipWorld& world, std::size_t host, bool restarts) {
  MembershipWorld::Worker* const victim = world.on_host.at(host);
  world.crash(*victim, !world.dice.one_in(4));
  if (!restarts) return;
  world.agenda.after(world.dice.up_to(2s), [&world, host, victim] {
    if (world.on_host[host] == victim) world.start(host);
  });
}

/// Splits the hosts in two, or cuts some links between them one way.
void partition(MembershipWorld& world, std::size_t hosts) {
  const Duration length = world.dice.one_in(4) ? kForever : world.dice.up_to(6s);
  const Paths::State state = any_cut(world.dice);
  const bool is_ragged = world.dice.one_in(3);
  const std::size_t sides = world.dice.below(std::size_t{1} << hosts);
  for (std::size_t from = 0; from < hosts; ++from) {
    for (std::size_t to = 0; to < hosts; ++to) {
      const bool is_cut =
          is_ragged ? from != to && world.dice.one_in(4) : (((sides >> from) ^ (sides >> to)) & 1U) != 0;
      if (is_cut) world.paths.cut(from, to, length, state);
    }
  }
}

void strike(MembershipWorld& world, std::size_t hosts) {
  const std::size_t host = world.dice.one_in(3) ? 0 : world.dice.below(hosts);
  const std::size_t kind = world.dice.below(5);
  if (kind == 0) kill_and_maybe_restart(world, host, world.dice.one_in(2));
  if (kind == 1) world.agenda.freeze(world.on_host.at(host)->process, world.dice.up_to(6s));
  if (kind == 2) world.paths.cut_all(world.dice.up_to(8s));
  if (kind >= 3) partition(world, hosts);
}

/// Any number of faults of any kind, many of them inside an election.
void plan_havoc(MembershipWorld& world, std::size_t hosts) {
  for (std::size_t faults = 1 + world.dice.below(4); faults > 0; --faults) {
    world.agenda.after(1s + world.dice.up_to(8s), [&world, hosts] { strike(world, hosts); });
  }
  world.on_vote = [&world, hosts, left = 3](MembershipWorld::Worker& /*voter*/) mutable {
    if (world.dice.one_in(4) && left-- > 0)
      world.agenda.after(world.dice.up_to(10ms), [&world, hosts] { strike(world, hosts); });
  };
  world.on_choice = [&world, left = 2](MembershipWorld::Worker& first) mutable {
    if (world.dice.one_in(5) && left-- > 0) {
      const Duration length = world.dice.up_to(5s);
      world.paths.isolate(first.plan.self, length, any_cut(world.dice));
    }
  };
}

/// Faults that always leave a majority: one, perhaps another inside its election, and one more once all are back.
void plan_survivable(MembershipWorld& world, std::size_t hosts) {
  for (const Duration start : {1s, 11s}) {
    world.agenda.after(start + world.dice.up_to(1s), [&world, hosts] {
      const std::size_t host = world.dice.one_in(2) ? 0 : world.dice.below(hosts);
      if (world.dice.one_in(2)) return kill_and_maybe_restart(world, host, true);
      if (world.dice.one_in(2)) return world.agenda.freeze(world.on_host.at(host)->process, world.dice.up_to(5s));
      world.paths.isolate(host, world.dice.up_to(3s));
    });
  }
  world.on_vote = [&world, is_due = hosts >= 5](MembershipWorld::Worker& voter) mutable {
    if (!std::exchange(is_due, false)) return;
    world.agenda.after(world.dice.up_to(8ms),
                       [&world, host = voter.plan.self] { kill_and_maybe_restart(world, host, true); });
  };
}

void run_and_judge(MembershipWorld& world) {
  world.run();
  for (const std::string& violation : world.violations) FAIL_CHECK(violation);
}

/// Soon after the job has committed that step.
void after_step(MembershipWorld& world, std::uint64_t step, const Task& task) {
  world.on_commit = [&world, step, task](std::uint64_t committed) {
    if (committed == step) world.agenda.after(world.dice.up_to(GroupRun::kStep), task);
  };
}

/// Runs `test` with each seed, of that part of the build's number.
void for_each_seed(std::uint64_t part, const std::function<void(std::uint64_t, std::ostream*)>& test) {
  const Seeds seeds = chosen_seeds(part);
  for (std::uint64_t seed = seeds.first; seed <= seeds.last; ++seed) {
    CAPTURE(seed);
    test(seed, seeds.trace());
  }
}

/// Cuts two workers apart, so that the chief goes on alone, and kills the chief once it has committed again.
void plan_split_and_kill(MembershipWorld& world, const std::function<void(MembershipWorld::Worker&)>& on_killed) {
  world.on_commit = [&world, on_killed](std::uint64_t step) {
    if (step == 3) world.paths.cut_all(10s);
    if (step != 8) return;
    world.crash(*world.on_host.at(0));
    on_killed(*world.on_host.at(0));
  };
}

struct MembershipTally {
  std::size_t finished = 0;
  std::size_t stopped = 0;
  std::size_t skipped_generations = 0;
  std::size_t groups = 0;
};

void run_membership(std::uint64_t seed, std::ostream* trace, MembershipTally& tally) {
  const bool is_survivable = seed % 4 == 0;
  const std::size_t hosts = is_survivable ? 4 + (seed / 4 % 5) : 2 + (seed / 4 % 8);
  MembershipWorld world{seed, {.hosts = hosts, .least = seed % 7 == 0 ? 2U : 1U, .has_launcher = seed % 3 != 0}, trace};
  is_survivable ? plan_survivable(world, hosts) : plan_havoc(world, hosts);
  run_and_judge(world);
  const bool has_finished = world.finishers() > 0;
  if (is_survivable) CHECK_MESSAGE(has_finished, "a majority was left, but the job did not finish");
  CHECK_MESSAGE(world.groups.size() <= 16, "workers who do not hear each other keep joining and leaving");
  ++(has_finished ? tally.finished : tally.stopped);
  tally.groups += world.groups.size();
  tally.skipped_generations += world.groups.rbegin()->first - world.groups.size();
}

}  // namespace

TEST_CASE("no two groups commit a step, no worker hangs, and a majority finishes the job") {
  const Seeds seeds = chosen_seeds(2);
  MembershipTally tally;
  for (std::uint64_t seed = seeds.first; seed <= seeds.last; ++seed) {
    CAPTURE(seed);
    run_membership(seed, seeds.trace(), tally);
  }
  std::cout << "membership: " << tally.finished << " jobs finished, " << tally.stopped << " stopped, " << tally.groups
            << " groups, " << tally.skipped_generations << " ballots that made none\n";
  const std::size_t all = tally.finished + tally.stopped;
  if (all >= 49) CHECK((tally.stopped > all / 20 && tally.skipped_generations > all / 20 && tally.groups > 2 * all));
}

TEST_CASE("an outage of up to 90% of a liveness limit of 20 s or more breaks no elastic group") {
  for_each_seed(20, [](std::uint64_t seed, std::ostream* trace) {
    const Duration limit = Dice{seed}.pick<Duration>({20s, 20s, 30s, 60s});
    MembershipWorld world{
        seed, {.hosts = 2 + (seed % 6), .steps = 10, .liveness_limit = limit, .join_limit = 300s}, trace};
    const Duration length = world.dice.pick({limit * 9 / 10, world.dice.up_to(limit * 9 / 10)});
    const auto cut = [&world, length] { world.paths.cut_all(length); };
    seed % 4 == 0 ? world.agenda.after(world.dice.up_to(600ms), cut) : after_step(world, 1 + world.dice.below(7), cut);
    run_and_judge(world);
    CHECK(world.groups.size() == 1);
    CHECK(world.finishers() == world.job.hosts);
  });
}

TEST_CASE("an elastic job survives an outage far longer than its liveness limit, and takes all workers back") {
  for_each_seed(20, [](std::uint64_t seed, std::ostream* trace) {
    // The half with the chief may train on in the meantime, which for two workers is the chief alone.
    MembershipWorld world{seed, {.hosts = 3 + (seed % 5), .join_limit = 300s}, trace};
    after_step(world, 3, [&world] { world.paths.cut_all(10s + world.dice.up_to(130s)); });
    run_and_judge(world);
    CHECK(world.groups.size() > 1);
    CHECK(world.groups.rbegin()->second.members.size() == world.job.hosts);
    CHECK(world.finishers() == world.job.hosts);
  });
}

TEST_CASE("no two groups commit a step when an outage is followed by a kill") {
  std::size_t saved_by_launcher = 0;
  std::size_t stopped = 0;
  std::size_t all = 0;
  for_each_seed(3, [&](std::uint64_t seed, std::ostream* trace) {
    MembershipWorld world{
        seed, {.hosts = Dice{seed}.pick<std::size_t>({2, 2, 2, 3, 4, 6}), .has_launcher = true}, trace};
    after_step(world, 3, [&world] {
      const Duration length = world.dice.up_to(8s);
      world.dice.one_in(2) ? world.paths.cut_all(length)
                           : world.paths.isolate(world.dice.below(world.job.hosts), length);
      for (std::size_t kills = 1 + world.dice.below(world.job.hosts - 1); kills > 0; --kills) {
        const std::size_t host = world.dice.one_in(2) ? 0 : world.dice.below(world.job.hosts);
        world.agenda.after(world.dice.up_to(length + 1s),
                           [&world, host] { kill_and_maybe_restart(world, host, false); });
      }
    });
    run_and_judge(world);
    ++all;
    if (world.finishers() == 0) ++stopped;
    if (world.job.hosts == 2 && !world.on_host.at(0)->end && world.finishers() == 1) ++saved_by_launcher;
  });
  if (all >= 33) CHECK((saved_by_launcher > all / 20 && stopped > all / 20));
}

TEST_CASE("the last worker goes on alone if the launcher has seen all others die, and not otherwise") {
  for (const std::size_t hosts : {2U, 3U, 6U}) {
    for (const bool has_launcher : {true, false}) {
      CAPTURE(hosts);
      CAPTURE(has_launcher);
      MembershipWorld world{hosts, {.hosts = hosts, .has_launcher = has_launcher}, nullptr};
      after_step(world, 3, [&world, hosts] {
        for (std::size_t host = 0; host + 1 < hosts; ++host) kill_and_maybe_restart(world, host, false);
      });
      run_and_judge(world);
      CHECK(world.on_host.at(hosts - 1)->has_finished() == has_launcher);
    }
  }
}

TEST_CASE("a dead worker does not make a majority for either of two survivors that are cut apart") {
  MembershipWorld world{1, {.hosts = 3, .has_launcher = true}, nullptr};
  after_step(world, 3, [&world] {
    world.paths.cut_all(kForever);
    world.crash(*world.on_host.at(0));
  });
  run_and_judge(world);
  CHECK(world.groups.size() == 1);
}

TEST_CASE("the survivor of two stops if the dead one had gone on without it") {
  MembershipWorld world{1, {.has_launcher = true}, nullptr};
  plan_split_and_kill(world, [](const MembershipWorld::Worker& chief) { CHECK(chief.position == 2); });
  run_and_judge(world);
  CHECK(world.groups.size() == 2);
  CHECK(world.finishers() == 0);
}

TEST_CASE("the judge notices what a wrong report of a death leads to") {
  MembershipWorld world{1, {}, nullptr};
  plan_split_and_kill(world, [&](const MembershipWorld::Worker& chief) { world.report_death(chief.process.id, 1); });
  world.run();
  CHECK(std::ranges::count(world.violations, "two groups have committed step 8") == 1);
}

TEST_CASE("a worker records its position before its vote leaves it, and stops if it cannot") {
  MembershipWorld world{1, {.hosts = 5}, nullptr};
  std::size_t votes = 0;
  world.on_step = [&](const Step& step) {
    if (!step.is_sending || !step.carries<Gossip>()) return;
    const auto gossip = std::get<Gossip>(message_of(step.frame->head.substr(FrameHeader::kBytes), {}).value());
    if (gossip.promised != 0) ++votes;
    CHECK(world.workers.at(step.process->id - 1).position >= std::max(gossip.promised, gossip.group.generation));
  };
  after_step(world, 3, [&world] {
    world.on_host.at(2)->can_record = false;
    world.crash(*world.on_host.at(0));
  });
  world.run();
  CHECK(world.violations.empty());
  CHECK(votes > 0);
  CHECK(world.on_host.at(2)->end.value().failure.value().message == "no room");
  CHECK(world.finishers() == 3);
}

TEST_CASE("a refusal that may date from before a member's start does not make it a suspect") {
  FailureDetector others;
  others.expect({7, address_of(1)}, {});
  others.refused(address_of(1));
  CHECK(others.suspicion_of(7).empty());
  others.refused(address_of(1));
  CHECK(others.suspicion_of(7) == "it refuses connections");
}

TEST_CASE("a job that meets no fault opens links in proportion to its workers") {
  for (const std::size_t hosts : {12U, 24U, 64U}) {
    CAPTURE(hosts);
    MembershipWorld world{hosts, {.hosts = hosts, .steps = 3, .liveness_limit = 10s}, nullptr};
    run_and_judge(world);
    CHECK(world.finishers() == hosts);
    // Gossip each way with each hub, control and data; and a few that came too early.
    CHECK(world.tcp.connections() <= hosts * ((2 * Membership::kHubs) + 4));
  }
}

TEST_CASE("workers whose first three answer late do not all dial each other") {
  constexpr std::size_t hosts = 64;
  MembershipWorld world{1, {.hosts = hosts, .steps = 3, .liveness_limit = 10s}, nullptr};
  for (std::size_t hub = 0; hub < Membership::kHubs; ++hub) world.paths.isolate(hub, 3s);
  run_and_judge(world);
  CHECK(world.finishers() == hosts);
  CHECK(world.tcp.connections() <= hosts * hosts / 2);
}

TEST_CASE("two members that cannot reach each other, neither a hub, are not put in one group again") {
  for_each_seed(10, [](std::uint64_t seed, std::ostream* trace) {
    MembershipWorld world{seed, {.hosts = 5 + (seed % 5)}, trace};
    // They are neighbours in the ring, so their group breaks.
    const std::size_t one = Membership::kHubs + world.dice.below(world.job.hosts - Membership::kHubs - 1);
    after_step(world, 1 + world.dice.below(10), [&world, one] {
      const Paths::State state = any_cut(world.dice);
      const std::size_t directions = world.dice.below(3);
      if (directions != 0) world.paths.cut(one, one + 1, kForever, state);
      if (directions != 1) world.paths.cut(one + 1, one, kForever, state);
    });
    run_and_judge(world);
    REQUIRE(world.groups.size() == 2);
    const Membership& next = world.groups.rbegin()->second;
    CHECK(next.members.size() == world.job.hosts - 1);
    CHECK(next.has(world.on_host.at(one)->process.id) != next.has(world.on_host.at(one + 1)->process.id));
    CHECK(world.finishers() == world.job.hosts);
  });
}

}  // namespace lockstep::simulation
