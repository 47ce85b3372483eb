// Telling a link that is cut from one that is idle, full, or waiting out a TCP back-off.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <utility>

namespace lockstep::detail {

/// What the kernel says of one TCP connection.
struct TcpActivity {
  bool is_established = true;  ///< Or closed by this end, whose FIN has yet to be acknowledged.
  std::uint32_t segments_received = 0;
  bool is_retransmitting = false;  ///< A retransmission has timed out, and nothing has been acknowledged since.
  bool has_unacknowledged = false;
};

/// The failure detector of one link, as a state machine.
///
/// After an outage TCP may wait as long again before it retransmits, so a sound link can stay silent far past the
/// limit. A new connection has no such back-off. So while a link is silent, the end that dialled it opens a *keep-alive
/// connection* every second; one that is answered shows both ends that the other process runs and can be reached.
class LinkWatch {
 public:
  /// What shows that the link is sound.
  enum class Evidence : std::uint8_t {
    heartbeats,  ///< Messages, which the other end sends all the time. The link's owner judges their absence.
    segments     ///< Any TCP segment. The two kernels send keep-alive probes, whatever their processes do.
  };

  enum class Verdict : std::uint8_t { fine, dial_keepalive, silent, stuck };

  static constexpr std::chrono::seconds kKeepaliveInterval{1};

  LinkWatch(Evidence evidence, bool has_dialled, Duration liveness_timeout, TimePoint now)
      : evidence_{evidence},
        has_dialled_{has_dialled},
        limit_{std::max<Duration>(liveness_timeout, 3 * kKeepaliveInterval)},
        unheard_{now},
        stalled_{now},
        acknowledged_{now} {}

  /// The silence that `Verdict::silent` stands for. The kernels' probes are a second apart, so it is at least three.
  [[nodiscard]] Duration limit() const noexcept { return limit_; }

  /// As of the last tick.
  [[nodiscard]] Duration silence() const noexcept { return silence_; }

  /// Whether `tick` reads its `activity`.
  [[nodiscard]] bool needs_activity() const noexcept { return has_dialled_ || evidence_ == Evidence::segments; }

  void received_message(TimePoint now) noexcept {
    unheard_.heard(now);
    stalled_.heard(now);
  }

  void keepalive_answered(TimePoint now) noexcept { unheard_.heard(now); }

  /// `interval` is how far apart these calls should be.
  [[nodiscard]] Verdict tick(TimePoint now, Duration interval, const TcpActivity& activity) {
    const bool by_segments = evidence_ == Evidence::segments;
    const bool has_segments = std::exchange(segments_, activity.segments_received) != activity.segments_received;
    // Whoever uses a closed link will find that out.
    if (!activity.is_established || (by_segments && has_segments)) received_message(now);
    if (!activity.is_retransmitting) acknowledged_.heard(now);

    silence_ = unheard_.tick(now, interval);
    // The silence began up to a probe before the outage did.
    if (by_segments && silence_ >= limit_ + kKeepaliveInterval + interval) return Verdict::silent;
    if (stalled_.tick(now, interval) >= limit_ + (2 * kLongestBackoff)) return Verdict::stuck;

    const Duration usual_gap = by_segments ? Duration{kKeepaliveInterval} * 3 / 2 : kKeepaliveInterval;
    // With its own data unacknowledged, this end is the one that is not heard.
    const bool is_in_doubt = acknowledged_.tick(now, interval) >= kKeepaliveInterval || silence_ >= usual_gap;
    if (!has_dialled_ || !is_in_doubt || now < next_keepalive_) return Verdict::fine;
    next_keepalive_ = now + kKeepaliveInterval - (interval / 2);
    return Verdict::dial_keepalive;
  }

 private:
  /// Linux's `TCP_RTO_MAX`.
  static constexpr std::chrono::seconds kLongestBackoff{120};

  Evidence evidence_;
  bool has_dialled_;
  Duration limit_;
  IdleTimer unheard_;       // since any sign of the other end
  IdleTimer stalled_;       // since one on this very connection
  IdleTimer acknowledged_;  // since this end was last not retransmitting
  Duration silence_{};
  TimePoint next_keepalive_;
  std::uint32_t segments_ = 0;
};

}  // namespace lockstep::detail
