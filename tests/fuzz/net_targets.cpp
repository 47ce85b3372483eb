// Arbitrary bytes for the frame parser, and what it lets through for the state machines behind it.
//
// An input is read both as a stream of frames and as lines. A line is a letter for the kind of message, from `a` on,
// and a body. It gets a fitting header, since few mutations would keep a length right.
#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/coordinator.hpp>
#include <lockstep/net/elastic/council.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/handshake.hpp>
#include <lockstep/net/member.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "fuzz/targets.hpp"
#include "simulation/frames.hpp"

namespace lockstep::fuzz {
namespace {

using namespace detail;
using namespace std::chrono_literals;
using simulation::take_frame;

constexpr std::size_t kWorkers = 3;

ControlPlan plan_of(int rank, const std::string& secret = "") {
  return {{.addresses = {{"chief", 1}, {"node-1", 0}, {}}, .rank = rank},
          {.join_timeout = 20s, .liveness_timeout = 3s, .secret = secret}};
}

std::optional<Message> message_in(std::string_view line) {
  const FrameHeader header{.kind = static_cast<std::uint16_t>(line.front() - 'a'),
                           .length = static_cast<std::uint32_t>(line.size() - 1)};
  const auto head = std::bit_cast<std::array<char, sizeof header>>(header);
  const std::string frame = std::string{head.begin(), head.end()}.append(line.substr(1));
  std::string_view stream = frame;
  return take_frame(stream, kMaxHandshakeBody);
}

std::vector<Message> messages_in(std::string_view input) {
  std::vector<Message> messages;
  std::string_view stream = input;
  while (const auto message = take_frame(stream, kMaxHandshakeBody)) messages.push_back(*message);
  for (const std::string_view line : split(input, '\n')) {
    if (auto message = message_in(line)) messages.push_back(*std::move(message));
  }
  return messages;
}

void check_round_trip(const Message& message) {
  const std::string frame = encode(message, 0);
  std::string_view stream = frame;
  const auto again = take_frame(stream, kMaxBody);
  require(again && stream.empty() && encode(*again, 0) == frame, "what was decoded survives a round trip");
}

void feed_council(const std::vector<Message>& messages) {
  const ControlPlan plan = plan_of(1);
  TimePoint now;
  Council council{plan, {}, 1, now};
  int stops = 0;
  bool is_interrupted = false;
  const auto check = [&](const Council::Actions& actions) {
    for (const Council::Action& action : actions) {
      if (const auto* const enter = std::get_if<Council::Enter>(&action))
        require(enter->group.has(1), "it enters only its own groups");
      is_interrupted |= std::holds_alternative<Council::Interrupt>(action);
      stops += std::holds_alternative<Council::Stop>(action) ? 1 : 0;
    }
  };
  for (const Message& message : messages) {
    if (const auto* const gossip = std::get_if<Gossip>(&message)) check(council.received(*gossip, now));
    if (std::exchange(is_interrupted, false)) check(council.left(Gossip::Phase::waiting, {}, 5, now));
    check(council.tick(now += 500ms));
  }
  require(stops <= 1, "a worker stops once");
}

void feed_member(const std::vector<Message>& messages) {
  const ControlPlan plan = plan_of(1);
  TimePoint now;
  Member member{plan, now};
  int failures = 0;
  const auto check = [&](const Member::Actions& actions) {
    for (const Member::Action& action : actions) {
      std::visit(
          Overloaded{[&](const Member::Redial&) { member.connected(now); },
                     [](const Profiles& all) { require(all.of_workers.size() == kWorkers, "a profile each"); },
                     [](const Departure& gone) { require(std::cmp_less(gone.worker, kWorkers), "a real rank"); },
                     [&](const Failure&) { require(++failures == 1, "a member fails once"); }, [](const auto&) {}},
          action);
    }
  };
  member.connected(now);
  check(member.offer({}));
  for (const Message& message : messages) {
    check(member.received(message, now));
    require(member.next_tick(now) > now, "no message makes a member spin");
    check(member.tick(now += 1s, {}));
  }
  check(member.tick(now + plan.settings.join_timeout, {}));
  check(member.offer({}));
  require(failures == 1, "a member that does not form is told why");
}

void feed_coordinator(const std::vector<Message>& messages) {
  const ControlPlan plan = plan_of(0);
  TimePoint now;
  Coordinator coordinator{plan};
  bool has_failed = false;
  const auto check = [&has_failed](const Coordinator::Actions& actions) {
    for (const auto& [to, message] : actions) {
      require(!has_failed, "the first failure is the chief's last word");
      require(std::ranges::all_of(to, [](std::size_t worker) { return worker < kWorkers; }), "mail for real ranks");
      has_failed = std::holds_alternative<Failure>(message);
    }
  };
  for (std::size_t worker = 0; worker < kWorkers; ++worker) check(coordinator.joined(worker, now));
  for (std::size_t index = 0; index < messages.size(); ++index) {
    check(coordinator.received(index % kWorkers, messages[index], now));
    check(coordinator.tick(now += 500ms));
  }
  for (std::size_t worker = 0; worker < kWorkers; ++worker) check(coordinator.closed(worker, "it closed"));
}

void check_one_line(std::string_view words) {
  require(std::ranges::none_of(words, [](char letter) { return static_cast<unsigned char>(letter) < ' '; }),
          "a stranger's words reach the log as one line");
}

void feed_doorkeeper(const ControlPlan& plan, const std::vector<Message>& messages) {
  Doorkeeper doorkeeper{plan};
  bool has_ended = false;
  for (const Message& message : messages) {
    const Doorkeeper::Step step = doorkeeper.received(message);
    require(!has_ended || std::holds_alternative<OutOfTurn>(step), "a handshake gives no second try");
    has_ended = !std::holds_alternative<Challenge>(step);
    if (const auto* refusal = std::get_if<Refusal>(&step)) {
      check_one_line(refusal->why);
      require(encode(*refusal, 0).size() <= kMaxHandshakeBody, "the caller can read its refusal");
    }
    if (!std::holds_alternative<Doorkeeper::Guest>(step)) continue;
    const Hello& hello = doorkeeper.hello();
    require(plan.settings.secret.empty(), "no guest without the secret");
    require(hello.job == plan.hello(Intent::join, 0).job, "a guest belongs to this job");
    // Elastic workers and evaluators may list another cluster, and nothing is looked up by their ranks.
    if (hello.intent == Intent::gossip || hello.intent == Intent::watch) continue;
    require(
        hello.from < kWorkers && hello.to == plan.self && hello.workers == kWorkers && hello.cluster == plan.cluster,
        "a guest with a rank belongs to this cluster");
  }
}

void feed_caller(const ControlPlan& plan, const std::vector<Message>& messages) {
  Caller caller{plan, plan.hello(Intent::join, 0)};
  int proofs = 0;
  for (const Message& message : messages) {
    std::visit(Overloaded{[&](const Proof&) { require(++proofs == 1, "a caller signs one challenge"); },
                          [&](const Welcome& welcome) {
                            require(plan.settings.secret.empty(), "no welcome without the secret");
                            check_one_line(welcome.note);
                          },
                          [](const Refusal& refusal) { check_one_line(refusal.why); }, [](OutOfTurn) {}},
               caller.received(message));
  }
}

}  // namespace

void frames(std::string_view input) {
  const std::vector<Message> messages = messages_in(input);
  for (const Message& message : messages) check_round_trip(message);
  feed_council(messages);
  feed_member(messages);
  feed_coordinator(messages);
}

void handshake(std::string_view input) {
  const std::vector<Message> messages = messages_in(input);
  for (const char* const secret : {"", "open sesame"}) {
    feed_doorkeeper(plan_of(0, secret), messages);
    feed_caller(plan_of(1, secret), messages);
  }
}

}  // namespace lockstep::fuzz
