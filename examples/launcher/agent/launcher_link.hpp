// An agent's connection to the launcher.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "launcher/agent/frame_stream.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/agent/session.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

/// The agent's end of the session: it takes new connections, and tells an outage from the launcher's end. A connection
/// that ends while the two are in contact means that the launcher has died. One that ends in an outage means only that
/// sshd, ssh or TCP has given up.
class LauncherLink {
 public:
  /// Greets the launcher on `first`, and listens for later connections in `folder`.
  LauncherLink(FrameStream first, const std::string& folder, TimePoint now);

  [[nodiscard]] Session& session() noexcept { return session_; }

  /// Whether the launcher has said goodbye, died, or stayed away for too long.
  [[nodiscard]] bool is_over() const noexcept { return is_over_; }

  /// Whether workers must not wait for the launcher to take their output.
  [[nodiscard]] bool is_in_outage() const noexcept { return is_remote() && session_.is_silent(); }

  /// `Deadline::kNever` is for the launcher's own host, which has no outages.
  void set_outage_limit(Duration limit) noexcept { outage_limit_ = limit; }

  /// From now on there is something to keep, so a connection that ends in an outage is waited for.
  void note_worker() noexcept { has_workers_ = true; }

  void watch(PollSet& poll_set, TimePoint now);

  /// The new packets.
  [[nodiscard]] std::vector<Packet> advance(TimePoint now);

 private:
  static constexpr std::size_t kMaxCandidates = 8;

  [[nodiscard]] bool is_remote() const noexcept { return outage_limit_ != Deadline::kNever; }
  void accept();
  void advance_candidate(FrameStream& candidate);

  Session session_;
  File folder_;
  File listener_;
  std::deque<FrameStream> candidates_;  ///< Connections that the launcher has not chosen, and may never choose.
  std::uint64_t connection_ = 0;
  Duration outage_limit_ = kSetUpTimeout;
  bool has_workers_ = false;
  bool is_over_ = false;
};

}  // namespace launcher
