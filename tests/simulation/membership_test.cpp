// An elastic job's membership protocol under seeded crashes, freezes and partitions.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>

#include "simulation/membership_world.hpp"
#include "simulation/seeds.hpp"

namespace lockstep::simulation {
namespace {

constexpr std::uint64_t kMembershipSteps = 40;

void kill_and_maybe_restart(MembershipWorld& world, std::size_t host, bool restarts) {
  MembershipWorld::Worker* const victim = world.on_host.at(host);
  world.crash(*victim);
  if (!restarts) return;
  world.agenda.after(world.dice.up_to(2s), [&world, host, victim] {
    if (world.on_host[host] == victim) world.start(host);
  });
}

/// Splits the hosts in two, or cuts some links between them one way.
void partition(MembershipWorld& world, std::size_t hosts) {
  const Duration length = world.dice.one_in(4) ? kForever : world.dice.up_to(6s);
  const bool rejects = world.dice.one_in(2);
  const bool is_ragged = world.dice.one_in(3);
  const std::size_t sides = world.dice.below(std::size_t{1} << hosts);
  for (std::size_t from = 0; from < hosts; ++from) {
    for (std::size_t to = 0; to < hosts; ++to) {
      const bool is_cut =
          is_ragged ? from != to && world.dice.one_in(4) : (((sides >> from) ^ (sides >> to)) & 1U) != 0;
      if (is_cut) world.cut(from, to, length, rejects);
    }
  }
}

void isolate(MembershipWorld& world, std::size_t host, std::size_t hosts, Duration length, bool rejects) {
  for (std::size_t other = 0; other < hosts; ++other) {
    if (other == host) continue;
    world.cut(host, other, length, rejects);
    world.cut(other, host, length, rejects);
  }
}

void strike(MembershipWorld& world, std::size_t hosts) {
  const std::size_t host = world.dice.one_in(3) ? 0 : world.dice.below(hosts);
  const std::size_t kind = world.dice.below(4);
  if (kind == 0) kill_and_maybe_restart(world, host, world.dice.one_in(2));
  if (kind == 1) world.agenda.freeze(world.on_host.at(host)->process, world.dice.up_to(6s));
  if (kind >= 2) partition(world, hosts);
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
  world.on_choice = [&world, hosts, left = 2](MembershipWorld::Worker& first) mutable {
    if (world.dice.one_in(5) && left-- > 0)
      isolate(world, first.plan.self, hosts, world.dice.up_to(5s), world.dice.one_in(2));
  };
}

/// Faults that always leave a majority: one, perhaps another inside its election, and one more once all are back.
void plan_survivable(MembershipWorld& world, std::size_t hosts) {
  for (const Duration start : {1s, 11s}) {
    world.agenda.after(start + world.dice.up_to(1s), [&world, hosts] {
      const std::size_t host = world.dice.one_in(2) ? 0 : world.dice.below(hosts);
      if (world.dice.one_in(2)) return kill_and_maybe_restart(world, host, true);
      if (world.dice.one_in(2)) return world.agenda.freeze(world.on_host.at(host)->process, world.dice.up_to(5s));
      isolate(world, host, hosts, world.dice.up_to(3s), false);
    });
  }
  world.on_vote = [&world, is_due = hosts >= 5](MembershipWorld::Worker& voter) mutable {
    if (!std::exchange(is_due, false)) return;
    world.agenda.after(world.dice.up_to(8ms),
                       [&world, host = voter.plan.self] { kill_and_maybe_restart(world, host, true); });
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
  const std::size_t hosts = is_survivable ? 4 + (seed / 4 % 3) : 2 + (seed / 4 % 6);
  MembershipWorld world{seed, hosts, {.least = seed % 7 == 0 ? 2U : 1U, .most = hosts}, kMembershipSteps, trace};
  for (std::size_t host = 0; host < hosts; ++host)
    world.agenda.after(world.dice.up_to(200ms), [&world, host] { world.start(host); });
  is_survivable ? plan_survivable(world, hosts) : plan_havoc(world, hosts);
  world.agenda.run(TimePoint{} + 300s);

  for (const std::string& violation : world.violations) FAIL_CHECK(violation);
  CHECK_MESSAGE(std::ranges::none_of(world.workers, [](const auto& worker) { return worker.process.is_alive; }),
                "a worker hangs");
  const bool has_finished =
      std::ranges::any_of(world.workers, [](const auto& worker) { return worker.end && !worker.end->failure; });
  if (is_survivable) CHECK_MESSAGE(has_finished, "a majority was left, but the job did not finish");
  CHECK_MESSAGE(world.groups.size() <= 16, "workers who do not hear each other keep joining and leaving");
  ++(has_finished ? tally.finished : tally.stopped);
  tally.groups += world.groups.size();
  tally.skipped_generations += world.groups.rbegin()->first - world.groups.size();
}

}  // namespace

TEST_CASE("no two groups commit a step, no worker hangs, and a majority finishes the job") {
  const Seeds seeds = chosen_seeds();
  MembershipTally tally;
  for (std::uint64_t seed = seeds.first; seed <= seeds.last; ++seed) {
    CAPTURE(seed);
    run_membership(seed, seeds.first == seeds.last ? &std::cout : nullptr, tally);
  }
  std::cout << "membership: " << tally.finished << " jobs finished, " << tally.stopped << " stopped, " << tally.groups
            << " groups, " << tally.skipped_generations << " ballots that made none\n";
  const std::size_t all = tally.finished + tally.stopped;
  if (all >= 99) CHECK((tally.stopped > all / 20 && tally.skipped_generations > all / 20 && tally.groups > 2 * all));
}

}  // namespace lockstep::simulation
