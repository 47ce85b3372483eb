// How a call waits.
#include <doctest/doctest.h>
#include <sched.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/cores.hpp>
#include <lockstep/collectives/driver.hpp>
#include <string>
#include <thread>
#include <vector>

namespace lockstep::detail {
namespace {

/// A call that ends once `turn` has the wanted value, and counts how often it was asked.
struct WaitForTurn {
  Progress advance() {
    ++polls;
    return turn->load() == wanted ? Progress::done : Progress::blocked;
  }
  static void sleep(Duration /*limit*/) { std::this_thread::yield(); }
  static void abandon() {}
  static Purpose purpose() { return Purpose::as_named; }
  static bool is_inter_host() { return false; }
  static std::uint64_t progress_counter() { return 0; }
  static int awaited() { return 0; }
  static std::string describe() { return "a turn"; }
  static std::vector<Wait::Need> needs() { return {}; }

  const std::atomic<int>* turn = nullptr;
  int wanted = 0;
  int polls = 0;
};

}  // namespace

TEST_CASE("replicas that were tuned for a core each stop spinning once they share one") {
  constexpr int kTurns = 200;
  const Topology topology{{{.address = "", .replicas = 2}}};
  const Tuning tuning = tune({.members = 2});
  const Settings settings;
  const CallCounters counters{.group = &topology};
  const CallLedger ledger;
  Health health{2};
  cpu_set_t one_core{};
  CPU_SET(static_cast<std::size_t>(allowed_cores().back()), &one_core);
  std::atomic<int> turn{0};
  std::atomic<int> unspun{0};
  const auto take_turns = [&](int rank) {
    ::sched_setaffinity(0, sizeof one_core, &one_core);
    const Background background{health};
    Driver driver{{&topology, rank, &settings, &health, &counters, &ledger}, tuning, background};
    for (int own = rank; own < kTurns; own += 2) {
      WaitForTurn call{.turn = &turn, .wanted = own};
      driver.finish(call);
      if (call.polls > 1 && call.polls < 20) ++unspun;  // a spin polls thousands of times
      ++turn;
    }
  };
  {
    const std::jthread first{take_turns, 0};
    const std::jthread second{take_turns, 1};
  }
  CHECK(unspun.load() >= kTurns / 20);
}

}  // namespace lockstep::detail
