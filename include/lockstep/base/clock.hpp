// The clock that all deadlines use.
#pragma once

#include <algorithm>
#include <chrono>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

/// Measures the time since something last happened, and leaves out time in which this process was stopped. So a job
/// that is paused as a whole, by Ctrl-Z, a debugger or a scheduler, does not time out when it continues.
class IdleTimer {
 public:
  IdleTimer() = default;
  explicit IdleTimer(TimePoint since) noexcept : counted_until_{since} {}

  void heard(TimePoint now) noexcept { *this = IdleTimer{now}; }

  /// The idle time so far. `interval` is how far apart the ticks should be.
  [[nodiscard]] Duration tick(TimePoint now, Duration interval) noexcept {
    idle_ += std::min(now - counted_until_, 2 * interval);
    counted_until_ = now;
    return idle_;
  }

 private:
  TimePoint counted_until_;
  Duration idle_{};
};

}  // namespace lockstep::detail
