// The session between the launcher and an agent, over real pipes and on a clock of the test's own.
#include "launcher/agent/session.hpp"

#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <numeric>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/agent/frame_stream.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace {

using namespace launcher;
using namespace std::chrono_literals;

std::pair<FrameStream, FrameStream> connection() {
  Pipe there = make_pipe();
  Pipe back = make_pipe();
  return {FrameStream{std::move(back.reader), std::move(there.writer)},
          FrameStream{std::move(there.reader), std::move(back.writer)}};
}

struct Ends {
  TimePoint now{1h};
  std::pair<FrameStream, FrameStream> first = connection();
  Session near{std::move(first.first), now};
  Session far{std::move(first.second), now};
  std::vector<std::size_t> ranks{};  ///< Of the output that has reached the far end.

  void exchange(int turns) {
    for (; turns > 0; --turns) {
      now += kHeartbeatInterval;
      near.flush(now);
      far.flush(now);
      CHECK(near.receive(now).empty());
      for (const Packet& packet : far.receive(now)) ranks.push_back(std::get<Output>(packet).rank);
    }
  }

  void reconnect() {
    auto [one, other] = connection();
    near.resume(std::move(one));
    far.resume(std::move(other));
  }
};

TEST_CASE("packets arrive once and in order, wherever their connections break") {
  for (const int turns_between : {1, 2, 3, 7}) {
    CAPTURE(turns_between);
    Ends ends;
    std::vector<std::size_t> expected(200);
    std::iota(expected.begin(), expected.end(), 0);
    for (const std::size_t rank : expected) ends.near.send(Output{rank, Stream::out, std::string(rank * 97, 'x')});
    for (int breaks = 0; breaks < 4; ++breaks) {
      ends.exchange(turns_between);
      ends.near.flush(ends.now);  // these bytes are lost
      REQUIRE(ends.ranks.size() < expected.size());
      ends.reconnect();
    }
    ends.exchange(100);
    CHECK(ends.ranks == expected);
    CHECK(ends.near.backlog() == 0);
  }
}

TEST_CASE("heartbeats that were held up by an outage end the silence, but are no contact") {
  Ends ends;
  ends.exchange(2);
  CHECK(ends.far.is_in_contact());
  while (!ends.far.is_silent()) REQUIRE(ends.far.receive(ends.now += kHeartbeatInterval).empty());
  CHECK(ends.far.silence() == kOutageAfter);
  ends.near.flush(ends.now);
  CHECK(ends.far.receive(ends.now).empty());
  CHECK_FALSE(ends.far.is_silent());
  CHECK_FALSE(ends.far.is_in_contact());
  ends.exchange(2);
  CHECK(ends.far.is_in_contact());
}

TEST_CASE("other bytes in a connection are an error") {
  for (const std::string& noise : {std::string{"You have new mail.\n"}, std::string{"\1\0\0\0\0\0\0\0\x7f", 9}}) {
    Ends ends;
    ends.near.stream().send_bytes(noise);
    CHECK_THROWS_WITH(ends.exchange(1), doctest::Contains("something else wrote into the connection"));
  }
}

}  // namespace
