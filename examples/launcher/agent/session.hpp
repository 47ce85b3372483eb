// The conversation between the launcher and one agent, which outlasts its connections.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/base/clock.hpp>
#include <string>
#include <vector>

#include "launcher/agent/frame_stream.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

inline constexpr std::chrono::milliseconds kHeartbeatInterval{250};

/// A silence of this length is an outage. The keep-alives of ssh and sshd take longer to give up.
inline constexpr std::chrono::seconds kOutageAfter{2};

/// One end of a reliable stream of packets. It keeps each until a heartbeat acknowledges it, and sends it again on the
/// next connection, where the other end drops what it already has.
class Session {
 public:
  Session(FrameStream stream, TimePoint now);

  [[nodiscard]] FrameStream& stream() noexcept { return stream_; }

  /// The bytes of the packets that this connection has not taken yet.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }

  /// How long nothing has come, as of the last `receive`, and not counting time in which this process was stopped.
  [[nodiscard]] Duration silence() const noexcept { return silence_; }
  [[nodiscard]] bool is_silent() const noexcept { return is_silent_; }

  /// Whether the other end has answered since the last outage. Bytes alone do not prove that: a connection that was
  /// given up during the outage may still deliver old ones, and then its end.
  [[nodiscard]] bool is_in_contact() const noexcept { return !is_silent_ && acknowledged_outages_ == outages_; }
  [[nodiscard]] bool has_got_goodbye() const noexcept { return has_got_goodbye_; }

  void send(Packet packet);

  /// Writes what fits, with a heartbeat if one is due.
  void flush(TimePoint now);
  void watch(PollSet& poll_set) const { stream_.watch(poll_set); }

  /// The new packets. Call it at least once a heartbeat. @throws Error if the connection carries anything else.
  [[nodiscard]] std::vector<Packet> receive(TimePoint now);

  /// Goes on over another connection. The session is silent until something comes on that.
  void resume(FrameStream stream);

 private:
  /// So many packets are acknowledged without waiting for the next heartbeat, to free the sender's memory.
  static constexpr std::uint64_t kAcknowledgeEvery = 32;

  void take(const Heartbeat& heartbeat);
  void begin_outage();

  FrameStream stream_;
  std::deque<std::string> unacknowledged_;
  std::uint64_t acknowledged_ = 0;
  std::size_t next_ = 0;  ///< The first of `unacknowledged_` that this connection has not taken.
  std::size_t backlog_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t outages_ = 0;
  std::uint64_t acknowledged_outages_ = 0;
  std::uint64_t peer_outages_ = 0;
  lockstep::detail::IdleTimer idle_;
  Duration silence_{};
  TimePoint next_heartbeat_;
  bool is_silent_ = false;
  bool has_got_goodbye_ = false;
};

}  // namespace launcher
