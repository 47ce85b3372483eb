// Arbitrary bytes for the codec and the state machines behind it, and for a worker's port.
//
// An input is read both as a stream of frames, and as the bodies of frames with a `~` between them. Those get fitting
// headers, since few mutations would keep a length right.
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/net/control/control_client.hpp>
#include <lockstep/net/control/control_node.hpp>
#include <lockstep/net/control/coordinator.hpp>
#include <lockstep/net/elastic/membership_node.hpp>
#include <lockstep/net/elastic/membership_protocol.hpp>
#include <lockstep/net/link/frame.hpp>
#include <lockstep/net/link/security_handshake.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "fuzz/targets.hpp"
#include "simulation/simulated_network.hpp"
#include "simulation/world.hpp"

namespace lockstep::fuzz {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr std::size_t kWorkers = 3;
constexpr std::string_view kSecret = "long enough that it needs no stretching";

ControlPlan plan_of(int rank, std::string_view secret = kSecret, SecurityLevel level = SecurityLevel::encrypt) {
  return {{.addresses = {simulation::address_of(0), {"node-1", 0}, {}}, .rank = rank},
          {.join_timeout = 20s, .liveness_timeout = 3s, .security = level, .secret = std::string{secret}}};
}

std::vector<Frame> frames_in(std::string_view input) {
  std::vector<Frame> frames;
  std::string_view stream = input;
  for (FrameHeader header; decode_from(stream, header) && header.body_bytes <= stream.size();) {
    frames.push_back({encode(header).append(stream.substr(0, header.body_bytes)), {}});
    stream.remove_prefix(header.body_bytes);
  }
  for (const std::string_view body : split(input, '~')) {
    frames.push_back({encode(FrameHeader{.body_bytes = body.size()}).append(body), {}});
  }
  return frames;
}

std::optional<Message> message_in(const Frame& frame) {
  return message_of(std::string_view{frame.head}.substr(FrameHeader::kBytes), frame.payload);
}

std::vector<Message> messages_in(const std::vector<Frame>& frames) {
  std::vector<Message> messages;
  for (const Frame& frame : frames) {
    std::optional<Message> message = message_in(frame);
    if (!message) continue;
    require(frame.head.substr(FrameHeader::kBytes) == frame_of(*message)->head.substr(FrameHeader::kBytes),
            "a message has one encoding");
    messages.push_back(*std::move(message));
  }
  return messages;
}

void feed_membership(const std::vector<Message>& messages) {
  const ControlPlan plan = plan_of(1);
  TimePoint now;
  MembershipProtocol membership{plan, {}, 1, now};
  int stops = 0;
  bool is_interrupted = false;
  const auto check = [&](const MembershipProtocol::Actions& actions) {
    for (const MembershipProtocol::Action& action : actions) {
      if (const auto* const enter = std::get_if<MembershipProtocol::Enter>(&action))
        require(enter->group.has(1), "it enters only its own groups");
      is_interrupted |= std::holds_alternative<MembershipProtocol::Interrupt>(action);
      stops += std::holds_alternative<MembershipProtocol::Stop>(action) ? 1 : 0;
    }
  };
  for (const Message& message : messages) {
    if (const auto* const gossip = std::get_if<Gossip>(&message)) check(membership.received(*gossip, now));
    if (std::exchange(is_interrupted, false)) check(membership.left(Gossip::Phase::waiting, {}, 5, now));
    check(membership.tick(now += 500ms));
  }
  require(stops <= 1, "a worker stops once");
}

void feed_client(const std::vector<Message>& messages) {
  const ControlPlan plan = plan_of(1);
  TimePoint now;
  ControlClient member{plan, now};
  int failures = 0;
  const auto check = [&](const ControlClient::Actions& actions) {
    for (const ControlClient::Action& action : actions) {
      std::visit(
          Overloaded{[&](const ControlClient::Redial&) { member.connected(now); },
                     [](const WorkerInfos& all) { require(all.of_workers.size() == kWorkers, "a profile each"); },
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
  // One long jump would count as time in which the process was stopped.
  for (const TimePoint end = now + plan.settings.join_timeout; now < end;) check(member.tick(now += 500ms, {}));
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

ControlNode::Events control_events(std::optional<Failure>& failure) {
  return {.on_round = [](const WorkerInfos& /*infos*/) {},
          .on_heartbeat = [](const Heartbeat& /*job*/) {},
          .on_departure = [](Departure /*departure*/) {},
          .on_failure = [&failure](const Failure& cause) { failure = cause; },
          .own_heartbeat = [] { return Heartbeat{}; }};
}

/// A real worker on the simulated network, and another process that sends it frames on one link.
struct Encounter {
  Encounter(int rank, std::string_view others_secret)
      : plan{plan_of(rank)},
        others_credentials{std::string{others_secret}, plan.job_digest(), 1},
        process{.id = 0, .host = plan.self},
        other{.id = 1, .host = 1 - plan.self},
        network{world, process, plan} {
    network.on_warning = [this](const std::string& warning) { warnings.push_back(warning); };
  }

  /// Only the first link counts.
  void speak(const simulation::Tcp::End& socket, bool has_dialled, const std::vector<Frame>& frames) {
    if (link) return world.tcp.close(socket);
    link = simulation::SimulatedLink::open(world, socket, others_credentials, has_dialled);
    link->set_handlers(
        {.on_message = [this](Link& /*link*/, Message message) { answers.push_back(std::move(message)); },
         .on_closed =
             [this](const CloseReason& reason) {
               require(!answers.empty() || reason.cause != CloseReason::Cause::not_lockstep,
                       "the other end can read a worker's first message");
             }});
    for (const Frame& frame : frames) link->send_frame(std::make_shared<const Frame>(frame));
  }

  void run() { world.agenda.run(TimePoint{} + 300ms); }

  simulation::World world{1, {}, nullptr};
  ControlPlan plan;
  simulation::Credentials others_credentials;
  simulation::Process process;
  simulation::Process other;
  simulation::SimulatedNetwork network;
  std::shared_ptr<Link> link;
  std::vector<Message> answers;
  std::vector<std::string> warnings;
};

void check_admission(const ControlPlan& plan, const Frame& first) {
  const std::optional<Message> message = message_in(first);
  const Hello* const hello = message ? std::get_if<Hello>(&*message) : nullptr;
  if (hello == nullptr) return require(false, "a welcome follows a hello, with no second try");
  require(hello->job == plan.job_digest(), "a caller that is welcomed belongs to this job");
  // Elastic workers and evaluators may list another cluster, and nothing is looked up by their ranks.
  if (hello->intent == Intent::gossip || hello->intent == Intent::watch) return;
  require(
      hello->from < kWorkers && hello->to == plan.self && hello->workers == kWorkers && hello->cluster == plan.cluster,
      "a caller with a rank belongs to this cluster");
}

void call_chief(const std::vector<Frame>& frames, bool is_elastic, std::string_view secret) {
  Encounter encounter{0, secret};
  std::optional<Failure> failure;
  std::optional<ControlNode> control;
  std::optional<MembershipNode> membership;
  if (is_elastic) {
    membership.emplace(encounter.network.links(), encounter.plan, WorkerLimits{}, 1,
                       MembershipNode::Events{.on_enter = [](const MembershipProtocol::Enter& /*enter*/) {},
                                              .on_stop = [&](const auto& stop) { failure = stop.failure; },
                                              .on_interrupt = [&](const Failure& cause) { failure = cause; },
                                              .on_joiners = [](bool /*has_joiners*/) {}});
  } else {
    control.emplace(encounter.network.links(), encounter.plan, control_events(failure));
  }
  const auto dial = std::make_shared<simulation::Tcp::Dial>();
  dial->on_connected = [&](const auto& socket) { encounter.speak(socket, true, frames); };
  encounter.world.tcp.connect(encounter.other, simulation::address_of(0), dial);
  encounter.run();

  const std::vector<Message>& answers = encounter.answers;
  require(secret == kSecret || answers.empty(), "a caller with another key gets nothing");
  if (!answers.empty() && std::holds_alternative<Welcome>(answers.front())) {
    return check_admission(encounter.plan, frames.front());
  }
  require(!failure, "a caller that is not welcomed ends no job");
  for (const std::string& warning : encounter.warnings) check_one_line(warning);
  if (answers.empty()) return;
  const auto* const refusal = std::get_if<Refusal>(&answers.front());
  if (refusal == nullptr || answers.size() > 1)
    return require(false, "a caller that is not welcomed gets only a refusal");
  check_one_line(refusal->why);
}

void answer_worker(const std::vector<Frame>& frames) {
  Encounter encounter{1, kSecret};
  encounter.world.tcp.listen(encounter.other, [&](const auto& socket) { encounter.speak(socket, false, frames); });
  std::optional<Failure> failure;
  ControlNode control{encounter.network.links(), encounter.plan, control_events(failure)};
  control.offer({});
  encounter.run();

  const std::optional<Message> first = frames.empty() ? std::nullopt : message_in(frames.front());
  if (first && std::holds_alternative<Welcome>(*first)) return;
  require(encounter.answers.size() <= 1, "a worker that is not welcomed sends only its hello");
  if (!failure) return;
  require(first && std::holds_alternative<Refusal>(*first), "only a refusal makes a worker give up so soon");
  check_one_line(failure->message);
}

/// The bytes before any frame, at one end of a real socket.
void greet(const Security& security, bool has_dialled, std::string_view input) {
  std::array<int, 2> pair{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) == 0, "there are sockets");
  Stream stream{File{pair[0]}};
  const File other{pair[1]};
  require(::send(other.get(), input.data(), input.size(), MSG_NOSIGNAL) >= 0, "the input can be sent");
  ::shutdown(other.get(), SHUT_WR);

  const LinkEnds ends{simulation::address_of(0), simulation::address_of(1)};
  SecurityHandshake handshake{security, stream, ends, has_dialled};
  const SecurityHandshake::Step step = handshake.advance();
  if (step == SecurityHandshake::Step::failed) return check_one_line(handshake.failure().why);
  require(step == SecurityHandshake::Step::done, "a handshake does not wait for a stream that has ended");
  require(security.level == SecurityLevel::none, "no bytes get in without the key");
  const Greeting theirs = decode<Greeting>(input.substr(0, Greeting::kBytes)).value_or(Greeting{});
  require(theirs.magic == Greeting::kMagic && theirs.version == Greeting::kVersion && theirs.level == security.level,
          "both ends have one version and one security level");
}

}  // namespace

void frames(std::string_view input) {
  const std::vector<Message> messages = messages_in(frames_in(input));
  feed_membership(messages);
  feed_client(messages);
  feed_coordinator(messages);
}

void handshake(std::string_view input) {
  const std::vector<Frame> sent = frames_in(input);
  for (const bool is_elastic : {false, true}) call_chief(sent, is_elastic, kSecret);
  call_chief(sent, false, "another key");
  answer_worker(sent);

  static const Security encrypting{plan_of(0)};
  static const Security unprotected{plan_of(0, "", SecurityLevel::none)};
  for (const bool has_dialled : {false, true}) {
    greet(encrypting, has_dialled, input);
    greet(unprotected, has_dialled, input);
  }
}

}  // namespace lockstep::fuzz
