// Making sure that a worker learns of a failure before another worker's abort reaches its GPU.
#pragma once

#include <atomic>
#include <chrono>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/settings.hpp>

namespace lockstep::detail {

/// The two waits that keep `ncclCommAbort` from overtaking the report of a failure. An aborted NCCL kernel stops
/// waiting but still signals its steps, so the other replicas' collectives end too, with garbage and no error. Hence a
/// worker delays its abort until its peers must have been told, and a process that was stopped trusts no result until
/// it has had time to read its messages.
class AbortDelay {
 public:
  /// For a message to get through, and be read.
  static constexpr std::chrono::milliseconds kPropagationTime{250};
  /// Workers that each detect a silent peer for themselves can do so up to two heartbeats apart.
  static constexpr Duration kDelay = (2 * kLongestHeartbeat) + kPropagationTime;

  /// One thread calls it, far more often than `kPropagationTime`, for as long as the process runs.
  void tick(TimePoint now) noexcept {
    if (now - last_tick_.load() > kPropagationTime) caught_up_at_.store(now + kPropagationTime);
    last_tick_.store(now);
  }

  [[nodiscard]] bool is_caught_up(TimePoint now) const noexcept {
    return now - last_tick_.load() <= kPropagationTime && now >= caught_up_at_.load();
  }

 private:
  std::atomic<TimePoint> last_tick_{Clock::now()};
  std::atomic<TimePoint> caught_up_at_{TimePoint{}};
};

}  // namespace lockstep::detail
