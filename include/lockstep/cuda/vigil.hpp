// Making sure that a worker hears of a failure before another worker's abort reaches its GPU.
#pragma once

#include <atomic>
#include <chrono>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/settings.hpp>

namespace lockstep::detail {

/// An aborted NCCL kernel stops waiting but still signals its steps, so the other replicas' collectives end too, with
/// garbage and no error. Hence a worker holds its abort back until the news must have got round, and one that has been
/// standing still, and so was deaf, trusts no result until it has had time to listen.
class Vigil {
 public:
  /// For a message to get through, and be read.
  static constexpr std::chrono::milliseconds kNewsTime{250};
  /// Workers that each time a silence themselves last heard it at different beats, and notice at different ticks.
  static constexpr Duration kHoldOfAbort = (2 * kLongestHeartbeat) + kNewsTime;

  /// One thread calls it, far more often than `kNewsTime`, for as long as the process runs.
  void tick(TimePoint now) noexcept {
    if (now - last_tick_.load() > kNewsTime) caught_up_at_.store(now + kNewsTime);
    last_tick_.store(now);
  }

  [[nodiscard]] bool is_caught_up(TimePoint now) const noexcept {
    return now - last_tick_.load() <= kNewsTime && now >= caught_up_at_.load();
  }

 private:
  std::atomic<TimePoint> last_tick_{Clock::now()};
  std::atomic<TimePoint> caught_up_at_{TimePoint{}};
};

}  // namespace lockstep::detail
