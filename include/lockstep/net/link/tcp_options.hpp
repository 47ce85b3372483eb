// What lockstep sets on a TCP connection, and reads of it.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <lockstep/base/clock.hpp>
#include <lockstep/net/link/link_watch.hpp>

namespace lockstep::detail {

[[nodiscard]] inline TcpActivity tcp_activity(int socket) {
  // Offsets in the kernel's `tcp_info`, of which glibc's copy has only the start.
  constexpr std::size_t kState = 0;
  constexpr std::size_t kRetransmits = 2;
  constexpr std::size_t kProbes = 3;
  constexpr std::size_t kSegmentsIn = 140;

  std::array<std::uint8_t, kSegmentsIn + sizeof(std::uint32_t)> info{};
  socklen_t length = sizeof info;
  TcpActivity activity;
  // A kernel that counts no segments, such as gVisor's, gives no evidence against a link.
  activity.is_established = ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, info.data(), &length) == 0 &&
                            (info[kState] == TCP_ESTABLISHED || info[kState] == TCP_FIN_WAIT1);
  std::memcpy(&activity.segments_received, &info[kSegmentsIn], sizeof activity.segments_received);
  if (activity.segments_received == 0) activity.is_established = false;
  // Data that finds no route is retried as a window probe.
  activity.is_retransmitting = info[kRetransmits] > 0 || info[kProbes] > 0;
  int queued = 0;
  activity.has_unacknowledged = activity.is_established && ::ioctl(socket, TIOCOUTQ, &queued) == 0 && queued > 0;
  return activity;
}

/// The kernel probes after each idle second. It repeats an unanswered probe only four times within `limit`: those count
/// against the 15 that it allows data which finds no route, as while a WiFi interface is down.
inline void set_tcp_keepalive(int socket, Duration limit) {
  const auto set = [socket](int level, int option, std::int64_t number) {
    const auto value = static_cast<int>(number);
    ::setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, LinkWatch::kKeepaliveInterval.count());
  set(IPPROTO_TCP, TCP_KEEPINTVL,
      std::clamp<std::int64_t>(std::chrono::ceil<std::chrono::seconds>(limit / 4).count(), 1, 32'767));
  set(IPPROTO_TCP, TCP_KEEPCNT, 127);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

inline void set_tcp_no_delay(int socket) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

/// For loopback, which has no congestion to control: an algorithm such as BBR spends time and timers on every segment.
/// Reno is in every kernel, and open to every user.
inline void set_tcp_reno(int socket) { ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4); }

}  // namespace lockstep::detail
