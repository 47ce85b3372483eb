// What whole jobs put on the wire, and what they make of bytes that were altered on it.
#include <doctest/doctest.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <deque>
#include <lockstep/net/link/security_handshake.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "net/home.hpp"
#include "net/relay.hpp"
#include "net/workers.hpp"
#include "support/checks.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using detail::text;

/// The weights are these bytes, again and again.
constexpr std::string_view kMarker = "private weights!";
constexpr std::size_t kModelBytes = std::size_t{256} << 10U;

std::vector<float> marked_weights() {
  std::string bytes;
  while (bytes.size() < kModelBytes) bytes += kMarker;
  std::vector<float> weights(kModelBytes / sizeof(float));
  std::memcpy(weights.data(), bytes.data(), kModelBytes);
  return weights;
}

std::string judge_weights(const std::vector<float>& weights) { return weights == marked_weights() ? "right" : "wrong"; }

std::string exchange_weights(CpuReplica& replica) {
  std::vector<float> weights = marked_weights();
  replica.all_reduce(weights, max);
  if (std::string result = judge_weights(weights); result != "right") return result;
  if (!replica.is_chief()) weights.assign(weights.size(), 0);
  replica.broadcast(weights, 0);
  return judge_weights(weights);
}

/// The last of three tasks is the ps. The one push turns zeroes into the marked weights.
std::string exchange_with_server(const std::vector<std::string>& addresses, std::size_t task) {
  const auto assign = [](const ParameterUpdate& part) { std::ranges::copy(part.gradients, part.weights.begin()); };
  ParameterServer<Cpu> strategy{Cluster::from_flags(addresses[2], addresses[0] + "," + addresses[1],
                                                    task == 2 ? "ps" : "worker", static_cast<int>(task % 2)),
                                {.tensors = {{"weights", {kModelBytes / sizeof(float)}}}, .update = assign},
                                {.log = ignore_log}};
  std::string result = "right";
  strategy.run([&](auto& servers) {
    std::vector<float> weights = marked_weights();
    for ([[maybe_unused]] const auto& batch : servers.batches({.size = 1, .global_batch = 1}, 1)) servers.push(weights);
    weights.assign(weights.size(), 0);
    servers.pull(weights);
    result = judge_weights(weights);
  });
  return result + '\n';
}

/// Every packet on the interfaces of one namespace.
class Capture {
 public:
  Capture(const Hosts& hosts, std::size_t host) : process_{[&] { return capture(hosts, host); }} {
    REQUIRE(process_.next_line() == "capturing");
  }

  /// "clear" or "unreadable", if at least a model has passed and no packet was missed.
  [[nodiscard]] std::string finish() {
    stop_.open();
    return process_.finish();
  }

 private:
  [[nodiscard]] std::string capture(const Hosts& hosts, std::size_t host) const {
    hosts.enter(host);
    const detail::File socket{::socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL))};
    const int room = 128 << 20;
    if (socket.get() < 0 || ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room) != 0)
      return "no capture";
    Process::say("capturing");
    stop_.wait();

    std::string packets;
    std::string packet(std::size_t{1} << 18U, '\0');
    for (ssize_t size = 0; (size = ::recv(socket.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0;) {
      packets.append(packet, 0, static_cast<std::size_t>(size));
    }
    tpacket_stats counts{};
    socklen_t length = sizeof counts;
    if (::getsockopt(socket.get(), SOL_PACKET, PACKET_STATISTICS, &counts, &length) != 0 || counts.tp_drops != 0 ||
        packets.size() < kModelBytes) {
      return text(packets.size(), " bytes were captured, and ", counts.tp_drops, " packets missed");
    }
    return packets.find(kMarker.substr(0, 8)) == std::string::npos ? "unreadable" : "clear";
  }

  Gate stop_;
  Process process_;
};

/// Two workers on loopback, where the second reaches the chief through a relay.
struct RelayedJob {
  explicit RelayedJob(const Relay::Edit& edit = {}) : relay{ports[0], edit} {}

  /// Its output is its warnings, and then its result or its exception.
  [[nodiscard]] Process start(int rank, const Variables& more = {}) const {
    return Process{[&] {
      set_variables(knowing(rank == 0 ? ports.addresses()[0] : relay.address(), rank, 2, more));
      return run_named("multi", {.transport = Transport::tcp, .log = say_warnings}, exchange_weights);
    }};
  }

  Ports ports{1};
  Relay relay;
};

constexpr std::size_t kLevelOffset = detail::Greeting::kStableBytes;

/// Makes each end read that the other has the level that is given for it.
Relay::Edit forge_levels(detail::SecurityLevel of_dialler, detail::SecurityLevel of_listener) {
  return [=](Relay::From from, std::size_t offset, char& byte) {
    if (offset == kLevelOffset) byte = static_cast<char>(from == Relay::From::dialler ? of_dialler : of_listener);
  };
}

}  // namespace

TEST_CASE(
    "with no option set, a capture between hosts holds none of the weights; if told to only authenticate, it does") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  const std::array<Home, 3> homes;
  for (const std::size_t host : {1U, 2U}) homes[host].copy_key_of(homes[0]);
  const std::vector addresses{Hosts::address(0, 0), Hosts::address(1, 1), Hosts::address(2, 2)};

  for (const std::string kind : {"mirrored", "elastic", "ps"}) {
    for (const std::string level : {"", "authenticate"}) {
      CAPTURE(kind);
      CAPTURE(level);
      Capture bridge{hosts, 3};
      Job job{3, [&](const std::vector<std::string>& /*loopback*/, std::size_t rank) {
                hosts.enter(rank);
                homes[rank].enter();
                set_variables({{"LOCKSTEP_SECURITY", level}});
                if (kind == "ps") return exchange_with_server(addresses, rank);
                const Cluster cluster{addresses, static_cast<int>(rank)};
                return run_in(cluster, kind == "elastic", {.log = ignore_log}, exchange_weights);
              }};
      check_all(job.finish(), 3, "right");
      CHECK(bridge.finish() == (level.empty() ? "unreadable" : "clear"));
    }
  }
}

TEST_CASE("a connection within the host stays in the clear") {
  const Hosts hosts{1};
  if (!hosts.exist()) return;
  for (const std::string& host : {std::string{"127.0.0.1"}, Hosts::ip(0)}) {
    CAPTURE(host);
    Capture loopback{hosts, 0};
    Job job{2, [&](const std::vector<std::string>& /*loopback*/, std::size_t rank) {
              hosts.enter(0);
              return run_worker({host + ":7000", host + ":7001"}, rank,
                                {.transport = Transport::tcp, .log = ignore_log}, exchange_weights);
            }};
    check_all(job.finish(), 2, "right");
    CHECK(loopback.finish() == "clear");
  }
}

TEST_CASE("loopback through a proxy is encrypted, since the proxy may be a tunnel; only the variable lowers that") {
  for (const std::string level : {"", "encrypt", "authenticate", "none"}) {
    CAPTURE(level);
    const RelayedJob job;
    std::array workers{job.start(0, {{"LOCKSTEP_SECURITY", level}}), job.start(1, {{"LOCKSTEP_SECURITY", level}})};
    for (Process& worker : workers) CHECK(worker.finish() == "right\n");
    const std::string seen = job.relay.seen();
    CHECK(seen.size() > 2 * kModelBytes);
    CHECK((seen.find(kMarker) == std::string::npos) == (level.empty() || level == "encrypt"));
  }
}

TEST_CASE("a bit that flips on the way is a named error on both sides, and never a wrong sum") {
  for (const Relay::From direction : {Relay::From::dialler, Relay::From::listener}) {
    for (const std::size_t place : {std::size_t{10'000}, std::size_t{100'003}}) {
      CAPTURE(place);
      const auto flip = [=](Relay::From from, std::size_t offset, char& byte) {
        if (from == direction && offset == place) byte = static_cast<char>(byte ^ 0x40);
      };
      const RelayedJob job{flip};
      std::array workers{job.start(0), job.start(1)};
      for (Process& worker : workers) check_message(worker.finish(), {"PeerLost", "damaged or altered on the way"});
    }
  }
}

TEST_CASE("workers with different levels refuse each other, and the job forms without that one") {
  for (const auto& [chiefs, other] : {std::pair{"encrypt", "authenticate"}, {"encrypt", "none"}, {"none", "encrypt"}}) {
    const RelayedJob job;
    Process chief = job.start(0, {{"LOCKSTEP_SECURITY", chiefs}});
    check_message(job.start(1, {{"LOCKSTEP_SECURITY", other}}).finish(),
                  {"ConfigError", text("its LOCKSTEP_SECURITY is ", chiefs, ", but this worker's is ", other)});
    check_message(chief.next_line(),
                  {"lockstep: warning:", text("its LOCKSTEP_SECURITY is ", other, ", but this worker's is ", chiefs)});
    CHECK(job.start(1, {{"LOCKSTEP_SECURITY", chiefs}}).finish() == "right\n");
    CHECK(chief.finish() == "right\n");
  }
}

TEST_CASE("greetings that are rewritten to a lower level, or to none that exists, lower nothing") {
  using detail::SecurityLevel;
  for (const SecurityLevel forged :
       {SecurityLevel::authenticate, SecurityLevel::none, std::bit_cast<SecurityLevel>('x')}) {
    const RelayedJob job{forge_levels(forged, forged)};
    Process chief = job.start(0);
    check_message(job.start(1).finish(), {"ConfigError", "its LOCKSTEP_SECURITY is", "this worker's is encrypt"});
    check_message(chief.next_line(), {"lockstep: warning:", "this worker's is encrypt"});
    CHECK(job.relay.seen().size() == 2 * detail::Greeting::kBytes);
  }
}

TEST_CASE("greetings that are rewritten to hide a difference of levels are found out inside TLS") {
  const RelayedJob job{forge_levels(detail::SecurityLevel::encrypt, detail::SecurityLevel::authenticate)};
  Process chief = job.start(0);
  check_message(job.start(1, {{"LOCKSTEP_SECURITY", "authenticate"}}).finish(),
                {"ConfigError", "its LOCKSTEP_SECURITY is encrypt, but this worker's is authenticate"});
  check_message(chief.next_line(), {"lockstep: warning:", "is authenticate, but this worker's is encrypt"});
}

TEST_CASE("the right fingerprint without the right key gets nothing") {
  const std::array<std::string, 2> secrets{std::string(32, 'c'), std::string(32, 's')};
  const std::array fingerprints{detail::encode(detail::Key{{.secret = secrets[0]}}.fingerprint()),
                                detail::encode(detail::Key{{.secret = secrets[1]}}.fingerprint())};
  const RelayedJob job{[&](Relay::From from, std::size_t offset, char& byte) {
    if (offset <= kLevelOffset || offset > kLevelOffset + fingerprints[0].size()) return;
    byte = fingerprints[from == Relay::From::dialler ? 0 : 1][offset - kLevelOffset - 1];
  }};
  Process chief = job.start(0, {{"LOCKSTEP_SECRET", secrets[0]}});
  const std::string words = "it did not prove that it has this job's key";
  check_message(job.start(1, {{"LOCKSTEP_SECRET", secrets[1]}}).finish(), {"ConfigError", words});
  check_message(chief.next_line(), {"lockstep: warning:", words});
}

TEST_CASE("the start-up line says what is protected, and a level that does not exist is refused") {
  const auto first_line = [](const std::string& level) {
    Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
              set_variables({{"LOCKSTEP_SECURITY", level}});
              const auto say = [](LogLevel /*level*/, std::string_view line) { Process::say(std::string{line}); };
              return run_worker(addresses, rank, {.log = say}, count_replicas);
            }};
    return job.finish().front();
  };
  check_message(first_line(""), {"lockstep:", "; authenticated, and encrypted where it leaves this host"});
  check_message(first_line("Authenticate"), {"lockstep:", "; authenticated, but not encrypted (LOCKSTEP_SECURITY)"});
  check_message(first_line("none"), {"lockstep:", "; neither authenticated nor encrypted (LOCKSTEP_SECURITY)"});
  check_message(first_line("off"),
                {"ConfigError", "LOCKSTEP_SECURITY is \"off\", but must be encrypt, authenticate or none"});
}

}  // namespace lockstep::test
