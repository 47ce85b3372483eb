// The control protocol's state machines and frames, with a made-up clock and no sockets.
#include <doctest/doctest.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <lockstep/net/coordinator.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/handshake.hpp>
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

ControlPlan plan_of(std::size_t self, std::size_t workers = 3, const std::string& secret = "") {
  Roster roster{.rank = static_cast<int>(self)};
  for (std::size_t worker = 0; worker < workers; ++worker) roster.addresses.push_back({text("node-", worker), 1});
  return {roster, {.secret = secret}};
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
    CHECK(coordinator.received(worker, Heartbeat{}, kStart).size() == 1);
  }
  return coordinator;
}

/// All that two honest ends say in one handshake with a secret.
struct Conversation {
  Conversation(const ControlPlan& worker, const ControlPlan& chief) : caller{worker, worker.hello(Intent::join, 0)} {
    Doorkeeper doorkeeper{chief};
    challenge = std::get<Challenge>(doorkeeper.received(caller.hello()));
    proof = std::get<Proof>(caller.received(challenge));
    CHECK(std::holds_alternative<Doorkeeper::Guest>(doorkeeper.received(proof)));
    welcome = doorkeeper.welcome();
  }

  Caller caller;
  Challenge challenge;
  Proof proof;
  Welcome welcome;
};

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
    for (const auto& warning : only<Notice>(actions)) {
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
  member.connected(kStart);
  CHECK(only<Member::Redial>(member.closed("it closed the connection")).size() == 1);
  member.connected(kStart);
  const auto sent = only<Member::Send>(member.received(Status{.interval_micros = 1000}, kStart));
  CHECK(std::get<Profile>(sent.at(0).message).replicas == 2);
  CHECK(member.next_tick(kStart) == kStart + 1ms);
  check_message(only<Failure>(member.closed("it closed")).at(0).message, {"worker 0 (node-0:1) is lost: it closed"});
}

TEST_CASE("a long list of missing workers is cut short") {
  const ControlPlan plan = plan_of(0, 1000);
  Coordinator coordinator{plan};
  Member member{plan, kStart};
  member.connected(kStart);
  CHECK(member.received(coordinator.joined(0, kStart).at(0).message, kStart).size() == 1);
  check_message(
      only<Notice>(member.tick(kStart + 5s, {})).at(0).text,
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
  CHECK(coordinator.received(1, Profile{}, kStart).empty());
  CHECK(coordinator.admission(1) == Coordinator::Admission::taken);
}

TEST_CASE("the secret signs with HMAC-SHA256") {
  // RFC 4231, test case 2.
  CHECK(Secret{"Jefe"}.sign("what do ya want for nothing?") ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

TEST_CASE("a proof fits one handshake, one direction and one Hello") {
  const ControlPlan chief = plan_of(0, 3, "open sesame");
  const ControlPlan worker = plan_of(1, 3, "open sesame");
  Conversation overheard{worker, chief};
  CHECK(std::holds_alternative<Refusal>(overheard.caller.received(Welcome{overheard.proof.code})));
  CHECK(std::holds_alternative<Welcome>(overheard.caller.received(overheard.welcome)));

  Doorkeeper replayed_to{chief};
  CHECK(std::holds_alternative<Challenge>(replayed_to.received(overheard.caller.hello())));
  CHECK(std::holds_alternative<Refusal>(replayed_to.received(overheard.proof)));
  CHECK(std::holds_alternative<OutOfTurn>(replayed_to.received(overheard.proof)));

  Caller replayed_at{worker, worker.hello(Intent::join, 0)};
  CHECK(std::holds_alternative<Refusal>(replayed_at.received(Welcome{})));
  CHECK(std::holds_alternative<Proof>(replayed_at.received(overheard.challenge)));
  CHECK(std::holds_alternative<Refusal>(replayed_at.received(overheard.welcome)));

  Caller caller{worker, worker.hello(Intent::join, 0)};
  Hello altered = caller.hello();
  altered.from = 2;
  Doorkeeper doorkeeper{chief};
  const auto proof = std::get<Proof>(caller.received(std::get<Challenge>(doorkeeper.received(altered))));
  CHECK(std::holds_alternative<Refusal>(doorkeeper.received(proof)));
  CHECK(std::holds_alternative<OutOfTurn>(Doorkeeper{chief}.received(Profile{})));
}

TEST_CASE("a call that was meant for another worker, or made to another port, is refused") {
  const ControlPlan chief = plan_of(0);
  check_message(std::get<Refusal>(Doorkeeper{chief}.received(plan_of(2).hello(Intent::link, 1))).why,
                {"the chief", "it wanted worker 1, whose address leads here"});
  Hello search = plan_of(1).hello(Intent::search, 0);
  search.searched_port = 2;
  check_message(std::get<Refusal>(Doorkeeper{chief}.received(search)).why, {"the chief", "it called port 2"});
  search.searched_port = 1;
  CHECK(std::holds_alternative<Doorkeeper::Guest>(Doorkeeper{chief}.received(search)));
}

TEST_CASE("a stranger's text reaches the log as one line") {
  const ControlPlan plan = plan_of(0);
  Hello hello = plan_of(1).hello(Intent::join, 0);
  hello.job = 1;
  hello.job_name = "a\nlockstep: forged\x1b[0m";
  check_message(std::get<Refusal>(Doorkeeper{plan}.received(hello)).why,
                {"the chief", "a\\x0alockstep: forged\\x1b[0m"});
}

TEST_CASE("a round ends when the last profile is in") {
  const ControlPlan plan = plan_of(0);
  Coordinator coordinator = full_house(plan);
  for (int round = 1; round <= 2; ++round) {
    CHECK(coordinator.received(2, Profile{.replicas = round}, kStart).empty());
    CHECK(coordinator.received(0, Profile{}, kStart).empty());
    const auto actions = coordinator.received(1, Profile{}, kStart);
    REQUIRE(actions.at(0).to.size() == 3);
    CHECK(std::get<Profiles>(actions[0].message).of_workers.at(2).replicas == round);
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
      CHECK(std::get<Status>(answer.message).job.laggard.rank == 4);
      CHECK(std::get<Status>(answer.message).job.section_micros == 70);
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

TEST_CASE("the fuzzers start from messages that are valid") {
  for (const char* name : {"frames/from_the_chief", "frames/to_the_chief", "frames/waiting", "handshake/guessed_proof",
                           "handshake/guessed_welcome", "handshake/open", "handshake/other_job"}) {
    std::ifstream seed{text(LOCKSTEP_TEST_DATA "/../fuzz/seeds/", name)};
    REQUIRE(seed.is_open());
    for (std::string line; std::getline(seed, line);) {
      CHECK_MESSAGE(decode(static_cast<std::uint16_t>(line.at(0) - 'a'), line.substr(1)).has_value(), line);
    }
  }
}

TEST_CASE("frames carry every message whole, and bad ones are refused") {
  const Profile profile{~0ULL, 3, 64, 5, {1, ~0ULL}, true, 2, "quote \" and \u00fc", {"::1", 9}};
  const Hello hello{Intent::link, 1, 2, 3, ~0ULL, 4, "job", 5, {"a", 65'535}, "nonce"};
  for (const Message& message :
       std::vector<Message>{hello, Challenge{"a"}, Proof{"b"}, Welcome{"c", "d"}, Refusal{"e", true}, profile,
                            Profiles{{profile, {}}}, Heartbeat{{1, 2}, 3}, Status{{}, {{4, "f"}}, 9, 100}, Notice{"g"},
                            Failure{Failure::Kind::timeout, "why"}, Departure{2, 8}}) {
    const std::string frame = encode(message, 6);
    FrameHeader header;
    std::memcpy(static_cast<void*>(&header), frame.data(), sizeof header);
    const std::string body = frame.substr(sizeof header);
    CHECK(!fault_of(header, 6, header.length).has_value());
    CHECK(encode(decode(header.kind, body).value(), 6) == frame);
    CHECK(fault_of(header, 7, kMaxBody).value().why == "it belongs to another generation of the job");
    CHECK(fault_of(header, 6, header.length - 1).value().why == "it sent a message that is too long");
    for (std::size_t cut = 0; cut < body.size(); ++cut) CHECK(!decode(header.kind, body.substr(0, cut)).has_value());
  }
  CHECK(encode(profile, 0)
            .ends_with("[18446744073709551615,3,64,5,[1,18446744073709551615],true,2,\"quote \\\" and "
                       "ü\",[\"::1\",9],0,0,false,false]"));
  check_message(fault_of({.version = 2}, 0, kMaxBody).value().why, {"it speaks version 2", "this worker version 1"});
  CHECK(!decode(99, "[]").has_value());
  const auto departure = static_cast<std::uint16_t>(Message{Departure{}}.index());
  CHECK(decode(departure, "[2147483647,1]").has_value());
  for (const char* const body :
       {"[2147483648,1]", "[-1,1]", "[1.5,1]", "[1,1e300]", "[1]", "[1,1,1]", R"(["1",1])", "{}"}) {
    CHECK(!decode(departure, body).has_value());
  }
  CHECK(!decode(0, std::string(8000, '[') + std::string(8000, ']')).has_value());
}

}  // namespace lockstep::detail
