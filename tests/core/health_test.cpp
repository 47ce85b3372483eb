// The first cause of a failure, and the rule that an error waits for the threads that are in other buffers.
#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <lockstep/core/detail/health.hpp>
#include <thread>

namespace lockstep::detail {

TEST_CASE("only the first failure is kept and spread") {
  Health health{1};
  int spread = 0;
  health.spread_with([&](const Failure&) { ++spread; });
  health.report({Failure::Kind::timeout, "first"});
  health.report({Failure::Kind::mismatch, "second"});
  health.adopt({Failure::Kind::peer_lost, "third"});
  CHECK(spread == 1);
  CHECK_THROWS_WITH_AS(health.raise(), "lockstep: first", Timeout);
}

TEST_CASE("an error waits for a visit that has begun, and no visit begins after it") {
  Health health{2};
  std::atomic<bool> raised = false;
  std::thread owner;
  {
    const PeerAccessGuard visit{health, 1};
    health.adopt({Failure::Kind::peer_lost, "gone"});
    owner = std::thread{[&] {
      try {
        health.raise();
      } catch (const PeerLost&) {
        raised = true;
      }
    }};
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    CHECK(!raised.load());
  }
  owner.join();
  CHECK(raised.load());
  CHECK_THROWS_AS(PeerAccessGuard(health, 1), PeerLost);
}

}  // namespace lockstep::detail
