// A probe: one host connects to another's port, to test the link and measure it. Both ends block, within limits, and
// so run on threads of their own.
#pragma once

#include <netdb.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/detail/connect_error.hpp>
#include <string>
#include <string_view>

#include "launcher/library.hpp"

namespace launcher {

using lockstep::detail::ConnectError;

/// Long enough for two lost SYNs.
inline constexpr std::chrono::seconds kProbeLimit{4};

/// The outcome of one probe, with its measurements if they were asked for.
struct ProbeResult {
  ConnectError last_seen = ConnectError::slow_lookup();  ///< Its kind is `lockstep` if the agent has answered.
  std::string address{};                                 ///< The one that was dialled.
  std::int64_t round_trip_ns = 0;
  std::int64_t bytes_per_second = 0;

  [[nodiscard]] bool is_good() const noexcept { return last_seen.kind == ConnectError::Kind::lockstep; }

  /// Whether this probe came closer to the host than `other`, and so says more of what stands in the way.
  [[nodiscard]] bool is_closer_than(const ProbeResult& other) const;
};

/// One end of a probe's connection. The client sends the token, then bytes that are echoed, then bulk data. The server
/// answers with the rate at which that arrived.
class ProbeSocket {
 public:
  explicit ProbeSocket(File socket);
  void answer(const std::string& token);

  /// Gives 0 or an `errno`.
  [[nodiscard]] int connect(const addrinfo& address, Duration limit);
  [[nodiscard]] bool greet(const std::string& token) { return send(token) && receive(1) == kEcho; }

  void measure(ProbeResult& result);

  static constexpr std::chrono::seconds kMeasuringLimit{10};

 private:
  static constexpr std::string_view kEcho = "e";
  static constexpr std::string_view kBulk = "b";
  static constexpr std::size_t kBlockBytes = std::size_t{128} * 1024;
  static constexpr std::chrono::milliseconds kBulkTime{500};

  void allow(Duration time);
  [[nodiscard]] bool await(short events) const;
  bool send(std::string_view bytes);

  /// 0 at the end, or at the deadline.
  [[nodiscard]] std::size_t receive_into(char* bytes, std::size_t most);
  [[nodiscard]] std::string receive(std::size_t most);
  [[nodiscard]] std::int64_t count_bulk();

  File socket_;
  TimePoint deadline_;
};

/// Only the lookup of `host` has no limit.
[[nodiscard]] ProbeResult probe(const std::string& host, std::uint16_t port, const std::string& token, bool measures);

}  // namespace launcher
