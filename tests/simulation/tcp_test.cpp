// The simulated TCP must be as awkward as the real one, or the other tests show nothing.
#include "simulation/tcp.hpp"

#include <doctest/doctest.h>

#include <memory>
#include <utility>
#include <vector>

#include "simulation/world.hpp"

namespace lockstep::simulation {
namespace {

/// Two processes on hosts of their own, with no delay between them.
struct TwoHosts : World {
  TwoHosts() : World{1, {}, nullptr} {
    tcp.listen(server, [this](const Tcp::End& socket) {
      far = socket;
      socket->reader = [this](const Segment& segment) { arrivals.emplace_back(segment.kind, elapsed()); };
    });
    dial->on_connected = [this](const Tcp::End& socket) {
      near = socket;
      socket->reader = [](const Segment& /*segment*/) {};
    };
    tcp.connect(client, address_of(1), dial);
    agenda.run({});
  }

  [[nodiscard]] Duration elapsed() const { return agenda.now().time_since_epoch(); }

  Process client{.id = 0, .host = 0};
  Process server{.id = 1, .host = 1};
  std::shared_ptr<Tcp::Dial> dial = std::make_shared<Tcp::Dial>();
  Tcp::End near;
  Tcp::End far;
  std::vector<std::pair<Segment::Kind, Duration>> arrivals;
};

}  // namespace

TEST_CASE("after an outage a stalled connection waits for its next retransmission, and a new one does not") {
  for (const auto& [outage, resumption] :
       {std::pair<Duration, Duration>{7s, 12'600ms}, {54s, 102'200ms}, {210s, 324'600ms}}) {
    TwoHosts hosts;
    hosts.paths.cut_all(outage);
    hosts.tcp.send(hosts.near, {});
    hosts.agenda.after(outage, [&hosts] { hosts.tcp.connect(hosts.client, address_of(1), hosts.dial); });
    hosts.agenda.run(TimePoint{} + outage);
    CHECK(hosts.tcp.connections() == 2);
    hosts.agenda.run(kNever);
    REQUIRE(hosts.arrivals.size() == 1);
    CHECK(hosts.arrivals.front().second == resumption);
  }
}

TEST_CASE("a FIN that an outage has lost for good shows as a reset, once a keep-alive probe gets through") {
  TwoHosts hosts;
  hosts.paths.cut_all(200s);
  hosts.tcp.kill(hosts.client);
  hosts.agenda.run(kNever);
  CHECK(hosts.arrivals.empty());
  hosts.tcp.keep_alive(hosts.far, 20s);
  hosts.agenda.run(kNever);
  REQUIRE(hosts.arrivals.size() == 1);
  CHECK(hosts.arrivals.front().first == Segment::Kind::reset);
  CHECK(hosts.arrivals.front().second >= 200s);
}

}  // namespace lockstep::simulation
