// The control protocol's state machines and frames, with a made-up clock and no sockets.
#include <doctest/doctest.h>

#include <chrono>
#include <lockstep/net/control/control_client.hpp>
#include <lockstep/net/control/coordinator.hpp>
#include <lockstep/net/link/admission.hpp>
#include <lockstep/net/link/frame.hpp>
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
  Roster roster{.rank = static_cast<int>(self)};
  for (std::size_t worker = 0; worker < workers; ++worker) roster.addresses.push_back({text("node-", worker), 1});
  return {roster, {}};
}

template <class Wanted>
std::vector<Wanted> only(const ControlClient::Actions& actions) {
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
    CHECK(coordinator.received(worker, Heartbeat{}, kStart).size() == 1);
  }
  return coordinator;
}

}  // namespace

TEST_CASE("a waiting worker warns after 5 s, then at each doubling, and gives up after the join limit") {
  const ControlPlan plan = plan_of(1);
  ControlClient member{plan, kStart};
  member.dial_failed("No route to host");
  std::vector<Duration> warnings;
  std::vector<Failure> failures;
  TimePoint now = kStart;
  while (failures.empty() && now < kStart + 1h) {
    now = member.next_tick(now);
    const ControlClient::Actions actions = member.tick(now, {});
    for (const auto& warning : only<Notice>(actions)) {
      check_message(warning.text, {"still waiting", "worker 0 (node-0:1): No route to host"});
      warnings.push_back(now - kStart);
    }
    failures = only<Failure>(actions);
  }
  CHECK(warnings == std::vector<Duration>{5s, 10s, 20s, 40s, 80s, 160s});
  CHECK(now == kStart + 300s);
  check_message(failures.at(0).message, {"the cluster did not form within 300 s", "No route to host"});
}

TEST_CASE("time in which a waiting worker was stopped does not count against the join limit") {
  const ControlPlan plan = plan_of(1);
  ControlClient member{plan, kStart};
  TimePoint now = kStart + 1h;
  CHECK(member.tick(now, {}).empty());
  do {
    now = member.next_tick(now);
  } while (only<Failure>(member.tick(now, {})).empty() && now < kStart + 2h);
  CHECK(now == kStart + 1h + 300s - (2 * plan.heartbeat_interval()));
}

TEST_CASE("a connection that drops before the chief answers is dialled again, and after that it is a loss") {
  const ControlPlan plan = plan_of(1);
  ControlClient member{plan, kStart};
  CHECK(member.offer({.replicas = 2}).empty());
  member.connected(kStart);
  CHECK(only<ControlClient::Redial>(member.closed("it closed the connection")).size() == 1);
  member.connected(kStart);
  const auto sent = only<ControlClient::Send>(member.received(Status{.interval_micros = 1000}, kStart));
  CHECK(std::get<WorkerInfo>(sent.at(0).message).replicas == 2);
  CHECK(member.next_tick(kStart) == kStart + 1ms);
  check_message(only<Failure>(member.closed("it closed")).at(0).message, {"worker 0 (node-0:1) is lost: it closed"});
}

TEST_CASE("a long list of missing workers is cut short") {
  const ControlPlan plan = plan_of(0, 1000);
  Coordinator coordinator{plan};
  ControlClient member{plan, kStart};
  member.connected(kStart);
  CHECK(member.received(coordinator.joined(0, kStart).at(0).message, kStart).size() == 1);
  TimePoint now = kStart;
  while ((now = member.next_tick(now)) < kStart + 5s) static_cast<void>(member.tick(now, {}));
  check_message(
      only<Notice>(member.tick(now, {})).at(0).text,
      {"still waiting for the cluster after 5 s: no word from worker 1 (node-1:1): it has not called the chief; ",
       "(node-8:1): it has not called the chief; and 991 more"});
}

TEST_CASE("a rank can be taken once, and is free again if its worker never got the welcome") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator{plan};
  CHECK(coordinator.joined(1, kStart).size() == 1);
  CHECK(coordinator.admission(1) == Coordinator::Admission::later);
  CHECK(coordinator.closed(1, "it closed the connection").empty());
  CHECK(coordinator.admission(1) == Coordinator::Admission::granted);
  CHECK(coordinator.joined(1, kStart).size() == 1);
  CHECK(coordinator.received(1, WorkerInfo{}, kStart).empty());
  CHECK(coordinator.admission(1) == Coordinator::Admission::taken);
}

TEST_CASE("a call that was meant for another worker, or made to another port, is refused") {
  const ControlPlan chief = plan_of(0);
  check_message(check_cluster(chief, plan_of(2).hello(Intent::data, 1)).value().why,
                {"the chief", "it wanted worker 1, whose address leads here"});
  Hello search = plan_of(1).hello(Intent::search, 0);
  search.searched_port = 2;
  check_message(check_cluster(chief, search).value().why, {"the chief", "it called port 2"});
  search.searched_port = 1;
  CHECK(!check_cluster(chief, search).has_value());
}

TEST_CASE("a stranger's text reaches the log as one line") {
  const ControlPlan plan = plan_of(0);
  Hello hello = plan_of(1).hello(Intent::join, 0);
  hello.job = 1;
  hello.job_name = "a\nlockstep: forged\x1b[0m";
  check_message(check_job(plan, hello).value().why, {"the chief", "a\\x0alockstep: forged\\x1b[0m"});
}

TEST_CASE("a round ends when the last profile is in") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  for (int round = 1; round <= 2; ++round) {
    CHECK(coordinator.received(2, WorkerInfo{.replicas = round}, kStart).empty());
    CHECK(coordinator.received(0, WorkerInfo{}, kStart).empty());
    const auto actions = coordinator.received(1, WorkerInfo{}, kStart);
    REQUIRE(actions.at(0).to.size() == 3);
    CHECK(std::get<WorkerInfos>(actions[0].message).of_workers.at(2).replicas == round);
  }
}

TEST_CASE(
    "a silent worker is warned of after 2 s and lost at the liveness limit, and only the first failure is spread") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  std::vector<std::pair<Duration, Coordinator::Envelope>> news;
  for (TimePoint now = kStart + plan.heartbeat_interval(); news.size() < 2 && now < kStart + 1h;
       now += plan.heartbeat_interval()) {
    CHECK(coordinator.received(1, Heartbeat{{.rank = 4, .calls = 8}, 70}, now).size() == 1);
    for (auto& envelope : coordinator.tick(now)) news.emplace_back(now - kStart, std::move(envelope));
    for (const auto& answer : coordinator.received(0, Heartbeat{{.rank = 0, .calls = 9}, 60}, now)) {
      CHECK(std::get<Status>(answer.message).job.slowest.rank == 4);
      CHECK(std::get<Status>(answer.message).job.override_micros == 70);
    }
  }
  CHECK(news.at(0).first == 2s);
  CHECK(news[0].second.to == std::vector<std::size_t>{0, 1});
  check_message(std::get<Notice>(news[0].second.message).text,
                {"nothing has been heard from worker 2 (node-2:1) for 2 s"});
  CHECK(news.at(1).first == 10s);
  CHECK(news[1].second.to.size() == 3);
  check_message(std::get<Failure>(news[1].second.message).message, {"worker 2 (node-2:1) is lost", "10 s"});
  CHECK(coordinator.closed(1, "it closed the connection").empty());
}

TEST_CASE("a worker that has said goodbye is not lost when its connection closes") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  CHECK(coordinator.received(1, Departure{.worker = 1, .calls = 5}, kStart).at(0).to.size() == 2);
  CHECK(coordinator.closed(1, "it closed the connection").empty());
  CHECK(coordinator.closed(2, "it closed the connection").size() == 1);
}

TEST_CASE("an answered keep-alive connection counts as hearing from the other end, on both sides") {
  const ControlPlan chief = plan_of(0, 2);
  const ControlPlan plan = plan_of(1, 2);
  Coordinator coordinator = full_house(chief);
  ControlClient client{plan, kStart};
  client.connected(kStart);
  static_cast<void>(client.received(Status{.interval_micros = 250'000}, kStart));
  client.formed();
  for (TimePoint now = kStart; now < kStart + 1min; now += 250ms) {
    if ((now - kStart) % 1s == 0s) {
      for (const std::size_t worker : {0U, 1U}) coordinator.alive(worker, now);
      client.alive(now);
    }
    CHECK(coordinator.tick(now).empty());
    CHECK(client.tick(now, {}).size() == 1);  // its heartbeat
  }
}

TEST_CASE("frames carry every message whole, and bad ones are refused") {
  const WorkerInfo info{~0ULL, 3, 64, 5, {1, ~0ULL}, 4, 77, 2, "quote \" and \xff", {"::1", 9}};
  const Hello hello{Intent::data, 6, 1, 2, 3, ~0ULL, 4, "job", 7, 5, {"a", 65'535}, 8, 9};
  const Gossip gossip{.from = {1, {"b", 2}}, .group = {3, 4, 5, {{6, {"c", 7}}}}, .suspects = {8, 9}};
  for (const Message& message : std::vector<Message>{
           hello, Welcome{"d"}, Refusal{"e", true}, Ack{}, info, WorkerInfos{{info, {}}}, Heartbeat{{1, 2}, 3},
           Status{{}, {{4, "f"}}, 9, 100}, Notice{"g"}, Failure{Failure::Kind::timeout, "why"}, Departure{2, 8}, gossip,
           PsMessage{1, "h", {2, 3}}}) {
    const auto frame = frame_of(message);
    const std::string body = frame->head.substr(FrameHeader::kBytes);
    const FrameHeader header = decode<FrameHeader>(frame->head.substr(0, FrameHeader::kBytes)).value();
    CHECK(header.body_bytes == body.size());
    CHECK(header.payload_floats == frame->payload.size());
    const auto again = frame_of(message_of(body, frame->payload).value());
    CHECK(again->head == frame->head);
    CHECK(again->payload == frame->payload);
    for (std::size_t cut = 0; cut < body.size(); ++cut) CHECK(!message_of(body.substr(0, cut), {}).has_value());
    CHECK(!message_of(body + '\0', {}).has_value());
  }
  CHECK(std::get<Gossip>(message_of(encode(Message{gossip}), {}).value()) == gossip);
  CHECK(frame_of(PsMessage{.values = {2, 3}})->payload == std::vector<float>{2, 3});
  CHECK(encode(Message{Departure{2, 8}}) == std::string{"\x0a\2\0\0\0\x08\0\0\0\0\0\0\0", 13});
  CHECK(!message_of("\x63", {}).has_value());
  CHECK(!message_of(encode(Message{Ack{}}), {1}).has_value());
}

}  // namespace lockstep::detail
