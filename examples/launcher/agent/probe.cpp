#include "launcher/agent/probe.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "launcher/system/this_host.hpp"

namespace launcher {
namespace {

[[nodiscard]] ProbeResult probe_address(const addrinfo& address, const std::string& token, bool measures,
                                        Duration limit) {
  ProbeSocket socket{File{::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)}};
  ProbeResult result{.last_seen = {}, .address = numeric(address.ai_addr)};
  if (const int error = socket.connect(address, limit); error == 0) {
    result.last_seen = socket.greet(token) ? ConnectError{ConnectError::Kind::lockstep, ""}
                                           : ConnectError::not_lockstep("it is not the launcher's agent");
  } else if (error != ETIMEDOUT) {
    result.last_seen = ConnectError::of({error, std::generic_category()});
  }
  if (result.is_good() && measures) socket.measure(result);
  return result;
}

}  // namespace

bool ProbeResult::is_closer_than(const ProbeResult& other) const {
  using Kind = ConnectError::Kind;
  constexpr std::array order{Kind::name,        Kind::not_lockstep, Kind::refused,
                             Kind::unreachable, Kind::nothing,      Kind::lockstep};
  return std::ranges::find(order, last_seen.kind) > std::ranges::find(order, other.last_seen.kind);
}

ProbeSocket::ProbeSocket(File socket) : socket_{std::move(socket)} {
  const int yes = 1;
  const int unsent_bytes = 64 * 1024;  // so that a slow link is soon done with what is queued
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
}

void ProbeSocket::answer(const std::string& token) {
  allow(kProbeLimit);
  if (receive(token.size()) != token || !send(kEcho)) return;
  allow(kMeasuringLimit);
  std::string word = receive(1);
  while (word == kEcho && send(kEcho)) word = receive(1);
  if (word == kBulk) send(text(count_bulk()));
}

int ProbeSocket::connect(const addrinfo& address, Duration limit) {
  allow(limit);
  if (::connect(socket_.get(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (await(POLLOUT)) ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

void ProbeSocket::measure(ProbeResult& result) {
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

void ProbeSocket::allow(Duration time) { deadline_ = Clock::now() + time; }

bool ProbeSocket::await(short events) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now()).count();
  pollfd wanted{socket_.get(), events, 0};
  return left > 0 && ::poll(&wanted, 1, static_cast<int>(left)) > 0;
}

bool ProbeSocket::send(std::string_view bytes) {
  while (!bytes.empty() && await(POLLOUT)) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) break;
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return bytes.empty();
}

std::size_t ProbeSocket::receive_into(char* bytes, std::size_t most) {
  const ssize_t count = await(POLLIN) ? ::recv(socket_.get(), bytes, most, MSG_DONTWAIT) : 0;
  return count > 0 ? static_cast<std::size_t>(count) : 0;
}

std::string ProbeSocket::receive(std::size_t most) {
  std::string bytes(most, '\0');
  std::size_t have = 0;
  for (std::size_t count = 1; have < most && count > 0; have += count) count = receive_into(&bytes[have], most - have);
  return bytes.substr(0, have);
}

std::int64_t ProbeSocket::count_bulk() {
  std::string block(kBlockBytes, '\0');
  const TimePoint start = Clock::now();
  double bytes = 0;
  while (const std::size_t count = receive_into(block.data(), block.size())) bytes += static_cast<double>(count);
  return static_cast<std::int64_t>(bytes / std::max(std::chrono::duration<double>{Clock::now() - start}.count(), 1e-6));
}

ProbeResult probe(const std::string& host, std::uint16_t port, const std::string& token, bool measures) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), text(port).c_str(), &hints, &first); code != 0) {
    return {ConnectError::no_such_name(::gai_strerror(code))};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, ::freeaddrinfo};
  int count = 0;
  for (const addrinfo* at = first; at != nullptr; at = at->ai_next) ++count;
  ProbeResult best;
  for (const addrinfo* at = first; at != nullptr && !best.is_good(); at = at->ai_next) {
    ProbeResult result = probe_address(*at, token, measures, Duration{kProbeLimit} / count);
    if (result.is_closer_than(best)) best = std::move(result);
  }
  return best;
}

}  // namespace launcher
