// One host calls another's port, to see whether it can and how fast the link is. Both ends block, within limits, and
// so run on threads of their own.
#pragma once

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/protocol.hpp>
#include <lockstep/launch/this_host.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail::launcher {

/// Long enough for two lost SYNs.
inline constexpr std::chrono::seconds kProbeLimit{4};

struct ProbeResult {
  /// From the least telling to the most.
  enum class Outcome : std::uint8_t { slow_name, no_name, stranger, refused, unreachable, dropped, reached };

  Outcome outcome = Outcome::slow_name;
  std::string detail{};  ///< The address that was dialled, or the resolver's words.
  std::int64_t round_trip_ns = 0;
  std::int64_t bytes_per_second = 0;

  [[nodiscard]] bool is_good() const noexcept { return outcome == Outcome::reached; }

  [[nodiscard]] Packet to_packet(const std::string& id) const {
    return {Say::probed, {id, text(static_cast<int>(outcome)), detail, text(round_trip_ns), text(bytes_per_second)}};
  }

  [[nodiscard]] static ProbeResult from(const Packet& packet) {
    return {packet.number<Outcome>(1), packet.at(2), packet.number<std::int64_t>(3), packet.number<std::int64_t>(4)};
  }
};

/// The caller sends the token, and then bytes that are echoed, until one that announces the bulk. The answer to that is
/// the rate at which it arrived.
class ProbeSocket {
 public:
  explicit ProbeSocket(File socket) : socket_{std::move(socket)} {
    const int yes = 1;
    const int unsent_bytes = 64 * 1024;  // so that a slow link is soon done with what is queued
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
  }

  void answer(const std::string& token) {
    allow(kProbeLimit);
    if (receive(token.size()) != token || !send(kEcho)) return;
    allow(kMeasuringLimit);
    std::string word = receive(1);
    while (word == kEcho && send(kEcho)) word = receive(1);
    if (word == kBulk) send(text(count_bulk()));
  }

  /// Gives 0 or an `errno`.
  [[nodiscard]] int connect(const addrinfo& address, Duration limit) {
    allow(limit);
    if (::connect(socket_.get(), address.ai_addr, address.ai_addrlen) == 0) return 0;
    if (errno != EINPROGRESS) return errno;
    int error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (await(POLLOUT)) ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    return error;
  }

  [[nodiscard]] bool greet(const std::string& token) { return send(token) && receive(1) == kEcho; }

  void measure(ProbeResult& result) {
    allow(kMeasuringLimit);
    std::vector<Duration> trips;
    for (const TimePoint end = Clock::now() + kBulkTime; trips.size() < 21 && Clock::now() < end;) {
      const TimePoint start = Clock::now();
      if (!send(kEcho) || receive(1) != kEcho) return;
      trips.push_back(Clock::now() - start);
    }
    std::ranges::sort(trips);
    if (!trips.empty()) result.round_trip_ns = std::chrono::nanoseconds{trips[trips.size() / 2]}.count();
    const std::string block(kBlockBytes, kBulk.front());
    for (const TimePoint end = Clock::now() + kBulkTime; send(block) && Clock::now() < end;) {
    }
    ::shutdown(socket_.get(), SHUT_WR);
    result.bytes_per_second = parse_whole_number(receive(32)).value_or(0);
  }

  static constexpr std::chrono::seconds kMeasuringLimit{10};

 private:
  static constexpr std::string_view kEcho = "e";
  static constexpr std::string_view kBulk = "b";
  static constexpr std::size_t kBlockBytes = std::size_t{128} * 1024;
  static constexpr std::chrono::milliseconds kBulkTime{500};

  void allow(Duration time) { deadline_ = Clock::now() + time; }

  [[nodiscard]] bool await(short events) const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now()).count();
    pollfd wanted{socket_.get(), events, 0};
    return left > 0 && ::poll(&wanted, 1, static_cast<int>(left)) > 0;
  }

  bool send(std::string_view bytes) {
    while (!bytes.empty() && await(POLLOUT)) {
      const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count < 0 && errno != EAGAIN) break;
      if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return bytes.empty();
  }

  /// 0 at the end, or at the deadline.
  [[nodiscard]] std::size_t receive_into(char* bytes, std::size_t most) {
    const ssize_t count = await(POLLIN) ? ::recv(socket_.get(), bytes, most, MSG_DONTWAIT) : 0;
    return count > 0 ? static_cast<std::size_t>(count) : 0;
  }

  [[nodiscard]] std::string receive(std::size_t most) {
    std::string bytes(most, '\0');
    std::size_t have = 0;
    for (std::size_t count = 1; have < most && count > 0; have += count)
      count = receive_into(&bytes[have], most - have);
    return bytes.substr(0, have);
  }

  [[nodiscard]] std::int64_t count_bulk() {
    std::string block(kBlockBytes, '\0');
    const TimePoint start = Clock::now();
    double bytes = 0;
    while (const std::size_t count = receive_into(block.data(), block.size())) bytes += static_cast<double>(count);
    return static_cast<std::int64_t>(bytes /
                                     std::max(std::chrono::duration<double>{Clock::now() - start}.count(), 1e-6));
  }

  File socket_;
  TimePoint deadline_;
};

[[nodiscard]] inline ProbeResult probe_address(const addrinfo& address, const std::string& token, bool measures,
                                               Duration limit) {
  using enum ProbeResult::Outcome;
  ProbeSocket socket{File{::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)}};
  ProbeResult result{unreachable, numeric(address.ai_addr)};
  const int error = socket.connect(address, limit);
  if (error == ECONNREFUSED) result.outcome = refused;
  if (error == ETIMEDOUT) result.outcome = dropped;
  if (error == 0) result.outcome = socket.greet(token) ? reached : stranger;
  if (result.is_good() && measures) socket.measure(result);
  return result;
}

/// Only the lookup of `host` has no limit.
[[nodiscard]] inline ProbeResult probe(const std::string& host, const std::string& port, const std::string& token,
                                       bool measures) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &first); code != 0) {
    return {ProbeResult::Outcome::no_name, ::gai_strerror(code)};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, ::freeaddrinfo};
  int count = 0;
  for (const addrinfo* at = first; at != nullptr; at = at->ai_next) ++count;
  ProbeResult best;
  for (const addrinfo* at = first; at != nullptr && !best.is_good(); at = at->ai_next) {
    ProbeResult result = probe_address(*at, token, measures, Duration{kProbeLimit} / count);
    if (result.outcome > best.outcome) best = std::move(result);
  }
  return best;
}

}  // namespace lockstep::detail::launcher
