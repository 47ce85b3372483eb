// `LinkWatch` as a state machine, on a clock of the test's own.
#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <lockstep/net/link/link_watch.hpp>
#include <optional>

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::LinkWatch;

struct WatchedLink {
  static constexpr detail::Duration kTick = 250ms;

  WatchedLink(LinkWatch::Evidence evidence, bool has_dialled, detail::Duration limit = 20s)
      : watch{evidence, has_dialled, limit, now} {}

  /// Ticks for that long, with `each_tick` first. Returns the verdict that gave up, if one has.
  std::optional<LinkWatch::Verdict> pass(detail::Duration time, const std::function<void()>& each_tick = [] {}) {
    for (const detail::TimePoint end = now + time; now < end;) {
      now += kTick;
      each_tick();
      const LinkWatch::Verdict verdict = watch.tick(now, kTick, activity);
      if (verdict == LinkWatch::Verdict::silent || verdict == LinkWatch::Verdict::stuck) return verdict;
      if (verdict == LinkWatch::Verdict::dial_keepalive) ++dials;
    }
    return std::nullopt;
  }

  /// What an idle link that is sound does.
  void get_probe_each_second() {
    if (now.time_since_epoch() % 1s == 0s) ++activity.segments_received;
  }

  detail::TimePoint now;
  LinkWatch watch;
  detail::TcpActivity activity;
  std::size_t dials = 0;
};

}  // namespace

TEST_CASE("a watched link that is sound or closed gets no keep-alive connection, and is never given up") {
  WatchedLink idle{LinkWatch::Evidence::segments, true};
  CHECK(!idle.pass(10min, [&] { idle.get_probe_each_second(); }));
  WatchedLink beating{LinkWatch::Evidence::heartbeats, true};
  CHECK(!beating.pass(10min, [&] { beating.watch.received_message(beating.now); }));
  WatchedLink closed{LinkWatch::Evidence::segments, true};
  closed.activity.is_established = false;
  CHECK(!closed.pass(10min));
  CHECK(idle.dials + beating.dials + closed.dials == 0);
}

TEST_CASE("a silent link is dialled once a second by the end that dialled it, and given up just after the limit") {
  for (const bool has_dialled : {true, false}) {
    WatchedLink link{LinkWatch::Evidence::segments, has_dialled};
    CHECK(!link.pass(21s));  // the last probe may have come a second before the outage
    CHECK(link.dials == (has_dialled ? 20 : 0));
    CHECK((link.pass(500ms) == LinkWatch::Verdict::silent));
  }
  CHECK(WatchedLink{LinkWatch::Evidence::segments, true, 100ms}.watch.limit() == 3s);
}

TEST_CASE("answered keep-alive connections carry a link through TCP's longest back-off, but not for ever") {
  for (const auto evidence : {LinkWatch::Evidence::segments, LinkWatch::Evidence::heartbeats}) {
    WatchedLink link{evidence, true};
    const auto answer = [&] { link.watch.keepalive_answered(link.now); };
    CHECK(!link.pass(19s));
    CHECK(!link.pass(2min, answer));
    link.watch.received_message(link.now);
    CHECK(!link.pass(4min, answer));
    CHECK((link.pass(21s, answer) == LinkWatch::Verdict::stuck));
  }
}

TEST_CASE("segments are no heartbeats, and the link's owner judges the absence of those") {
  WatchedLink link{LinkWatch::Evidence::heartbeats, true};
  CHECK(!link.pass(1min, [&] { ++link.activity.segments_received; }));
  CHECK(link.watch.silence() == 1min);
  CHECK(link.dials == 60);
}

TEST_CASE("an end that hears the other, but whose own data is not acknowledged, dials keep-alive connections") {
  WatchedLink link{LinkWatch::Evidence::heartbeats, true};
  const auto hear = [&] { link.watch.received_message(link.now); };
  link.activity.is_retransmitting = true;
  CHECK(!link.pass(10s, hear));
  CHECK(link.dials == 10);
  link.activity.is_retransmitting = false;
  CHECK(!link.pass(10s, hear));
  CHECK(link.dials == 10);
}

TEST_CASE("time in which this process was stopped is no silence of a link") {
  WatchedLink link{LinkWatch::Evidence::segments, true};
  link.now += 1h;
  CHECK(!link.pass(15s));
  CHECK((link.pass(10s) == LinkWatch::Verdict::silent));
}

}  // namespace lockstep::test
