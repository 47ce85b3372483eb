// The control protocol's state machines and frames, with a made-up clock and no sockets.
#include <doctest/doctest.h>

#include <chrono>
#include <cstring>
#include <lockstep/net/coordinator.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/member.hpp>
#include <string>
#include <variant>
#include <vector>

#include "support/checks.hpp"

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;
using test::check_message;

constexpr TimePoint kStart{};

ControlPlan plan_of(std::size_t self, std::size_t workers = 3) {
  ControlPlan plan{.addresses = {}, .self = self};
  for (std::size_t worker = 0; worker < workers; ++worker) plan.addresses.push_back(text("node-", worker, ":1"));
  return plan;
}

template <class Wanted>
std::vector<Wanted> only(const Member::Actions& actions) {
  std::vector<Wanted> wanted;
  for (const auto& action : actions) {
    if (const auto* found = std::get_if<Wanted>(&action)) wanted.push_back(*found);
  }
  return wanted;
}

Coordinator full_house(const ControlPlan& plan) {
  Coordinator coordinator{plan};
  for (std::size_t worker = 0; worker < plan.addresses.size(); ++worker) {
    CHECK(coordinator.joined(worker, kStart).size() == 1);
  }
  return coordinator;
}

}  // namespace

TEST_CASE("a waiting worker warns after 5 s, then every 30 s, and gives up after the join limit") {
  const ControlPlan plan = plan_of(1);
  Member member{plan, kStart};
  member.dial_failed("No route to host");
  std::vector<Duration> warnings;
  std::vector<Failure> failures;
  TimePoint now = kStart;
  while (failures.empty() && now < kStart + 1h) {
    now = member.next_tick(now);
    const Member::Actions actions = member.tick(now, {});
    for (const auto& warning : only<Member::Warn>(actions)) {
      check_message(warning.text, {"still waiting", "worker 0 (node-0:1): No route to host"});
      warnings.push_back(now - kStart);
    }
    failures = only<Failure>(actions);
  }
  REQUIRE(warnings.size() == 10);
  CHECK(warnings[0] == 5s);
  CHECK(warnings[1] == 35s);
  CHECK(now == kStart + 300s);
  check_message(failures.at(0).message, {"the cluster did not form within 300 s", "No route to host"});
}

TEST_CASE("a connection that drops before the chief answers is dialled again, and after that it is a loss") {
  const ControlPlan plan = plan_of(1);
  Member member{plan, kStart};
  CHECK(member.offer({.replicas = 2}).empty());
  CHECK(only<Member::Send>(member.connected(kStart)).size() == 1);
  CHECK(only<Member::Redial>(member.closed("it closed the connection")).size() == 1);
  CHECK(only<Member::Send>(member.connected(kStart)).size() == 1);
  const auto sent = only<Member::Send>(member.received(Status{.laggard = {}, .interval_micros = 1000}, kStart));
  CHECK(std::get<Profile>(sent.at(0).message).replicas == 2);
  CHECK(member.next_tick(kStart) == kStart + 1ms);
  check_message(only<Failure>(member.closed("it closed")).at(0).message, {"worker 0 (node-0:1) is lost: it closed"});
}

TEST_CASE("a long list of missing workers is cut short") {
  const ControlPlan plan = plan_of(0, 1000);
  Coordinator coordinator{plan};
  Member member{plan, kStart};
  CHECK(member.connected(kStart).size() == 1);
  CHECK(member.received(coordinator.joined(0, kStart).at(0).message, kStart).size() == 1);
  check_message(
      only<Member::Warn>(member.tick(kStart + 5s, {})).at(0).text,
      {"still waiting for the cluster after 5 s: no word from worker 1 (node-1:1), ", "(node-8:1) and 991 more"});
}

TEST_CASE("a rank can be taken once") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator{plan};
  CHECK(!coordinator.refusal(plan_of(1).hello()).has_value());
  CHECK(coordinator.joined(1, kStart).size() == 1);
  check_message(coordinator.refusal(plan_of(1).hello()).value().message, {"the chief", "has joined with that rank"});
  CHECK(coordinator.refusal(plan_of(3).hello()).has_value());
}

TEST_CASE("a round ends when the last profile is in") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  for (int round = 1; round <= 2; ++round) {
    CHECK(coordinator.received(2, Profile{.replicas = round}, kStart).empty());
    CHECK(coordinator.received(0, Profile{}, kStart).empty());
    const auto actions = coordinator.received(1, Profile{}, kStart);
    REQUIRE(actions.size() == 3);
    CHECK(std::get<Profiles>(actions[1].message).of_workers.at(2).replicas == round);
  }
}

TEST_CASE("a silent worker is lost at the liveness limit, and only the first failure is spread") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  Coordinator::Actions actions;
  TimePoint now = kStart;
  while (actions.empty() && now < kStart + 1h) {
    now += plan.heartbeat_interval();
    CHECK(coordinator.received(0, Heartbeat{{.rank = 0, .calls = 9}}, now).size() == 1);
    const auto answer = coordinator.received(1, Heartbeat{{.rank = 4, .calls = 8}}, now);
    CHECK(std::get<Status>(answer.at(0).message).laggard.rank == 4);
    actions = coordinator.tick(now);
  }
  CHECK(now == kStart + 10s);
  CHECK(actions.size() == 3);
  check_message(std::get<Failure>(actions.at(0).message).message, {"worker 2 (node-2:1) is lost", "10 s"});
  CHECK(coordinator.closed(1, "it closed the connection").empty());
}

TEST_CASE("a worker that has said goodbye is not lost when its connection closes") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  CHECK(coordinator.received(1, Departure{.worker = 1, .calls = 5}, kStart).size() == 2);
  CHECK(coordinator.closed(1, "it closed the connection").empty());
  CHECK(coordinator.closed(2, "it closed the connection").size() == 1);
}

TEST_CASE("frames carry every message whole, and bad ones are refused") {
  const Profile profile{~0ULL, 3, 64, 5, {1, ~0ULL}, true, 2, "quote \" and \u00fc"};
  for (const Message& message :
       std::vector<Message>{Hello{1, 2, ~0ULL}, OpenLink{1, 7}, profile, Profiles{{profile, {}}}, Heartbeat{{1, 2}},
                            Status{{}, {4, 5}, 9, 100}, Failure{Failure::Kind::timeout, "why"}, Departure{2, 8}}) {
    const std::string frame = encode(message, 6);
    FrameHeader header;
    std::memcpy(static_cast<void*>(&header), frame.data(), sizeof header);
    const std::string body = frame.substr(sizeof header);
    CHECK(fault_of(header, 6, header.length).empty());
    CHECK(encode(decode(header.kind, body).value(), 6) == frame);
    CHECK(fault_of(header, 7, kMaxBody) == "it belongs to another generation of the job");
    CHECK(fault_of(header, 6, header.length - 1) == "it sent a message that is too long");
    for (std::size_t cut = 0; cut < body.size(); ++cut) CHECK(!decode(header.kind, body.substr(0, cut)).has_value());
  }
  CHECK(encode(profile, 0)
            .ends_with("[18446744073709551615,3,64,5,[1,18446744073709551615],true,2,\"quote \\\" and ü\"]"));
  CHECK(fault_of({.version = 2}, 0, kMaxBody) == "it runs another version of lockstep");
  CHECK(!decode(99, "[]").has_value());
  CHECK(!decode(0, R"(["a", "b", "c"])").has_value());
  CHECK(!decode(0, std::string(8000, '[') + std::string(8000, ']')).has_value());
}

}  // namespace lockstep::detail
