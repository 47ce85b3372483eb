// The one schedule of warnings, and the one waiting loop.
#include <doctest/doctest.h>

#include <chrono>
#include <lockstep/base/poll.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <vector>

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;

/// Ticks once a second from `now` on, for `length` at most. Returns the seconds of the warnings, and of the end
/// negated.
std::vector<long> events_of(auto& deadline, TimePoint& now, std::chrono::seconds length) {
  std::vector<long> events;
  for (long second = 1; second <= length.count(); ++second) {
    const Deadline::Status status = deadline.tick(now += 1s, 1s);
    if (status == Deadline::Status::warn) events.push_back(second);
    if (status != Deadline::Status::expired) continue;
    events.push_back(-second);
    break;
  }
  return events;
}

}  // namespace

TEST_CASE("a deadline warns at each doubling, expires at its limit, and begins anew after a restart") {
  TimePoint now;
  Deadline deadline{now, 50s, 5s};
  CHECK(events_of(deadline, now, 60s) == std::vector<long>{5, 10, 20, 40, -50});
  CHECK(deadline.warned_at() == 40s);
  deadline.restart(now);
  CHECK(events_of(deadline, now, 11s) == std::vector<long>{5, 10});

  Deadline silent{now, Deadline::kNever};
  CHECK(events_of(silent, now, 1000s).empty());
}

TEST_CASE("time in which the process was stopped does not count") {
  TimePoint now;
  Deadline deadline{now, 10s};
  CHECK(deadline.tick(now += 1h, 1s) == Deadline::Status::fine);
  CHECK(events_of(deadline, now, 10s) == std::vector<long>{-8});
}

TEST_CASE("a progress deadline counts afresh whenever its limit changes") {
  TimeoutOverrides overrides;
  TimePoint now;
  ProgressDeadline deadline{now, overrides, 10s};
  CHECK(events_of(deadline, now, 9s).empty());
  overrides.open(100s);
  CHECK(events_of(deadline, now, 99s).empty());
  CHECK(deadline.setting() == "the open lockstep::ProgressLimit");
  overrides.close(100s);
  CHECK(events_of(deadline, now, 99s) == std::vector<long>{-10});
  CHECK(deadline.setting() == "LOCKSTEP_PROGRESS_TIMEOUT");
}

TEST_CASE("poll_until returns whether the condition came true, and passes warnings on") {
  int polls = 0;
  CHECK(poll_until(Deadline::kNever, [&] { return ++polls == 3; }));
  CHECK(polls == 3);
  CHECK(!poll_until(1ms, [] { return false; }));

  int warnings = 0;
  Deadline deadline{Clock::now(), Deadline::kNever, 1ms};
  CHECK(poll_until(deadline, [&] { return warnings == 2; }, [&] { ++warnings; }));
  CHECK(deadline.warned_at() == 2ms);
}

}  // namespace lockstep::detail
