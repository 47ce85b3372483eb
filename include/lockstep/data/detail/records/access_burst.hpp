// When a mapped file has to be checked again before it is read.
#pragma once

#include <chrono>
#include <lockstep/base/clock.hpp>

namespace lockstep::detail {

/// A run of accesses by one thread, with no gap in which anything could have changed a file. A check costs a system
/// call, and so is made once a burst: a loop that reads token by token pays only for the clock.
class AccessBurst {
 public:
  /// Notes an access, and returns when its burst began. A check from then or later still holds.
  [[nodiscard]] TimePoint access() noexcept {
    const TimePoint now = Clock::now();
    if (now - last_access_ > kLongestGap || now - start_ > kLongestBurst) start_ = now;
    last_access_ = now;
    return start_;
  }

  /// The time that a check took is no gap.
  void end_check() noexcept { last_access_ = Clock::now(); }

 private:
  static constexpr std::chrono::microseconds kLongestGap{1};
  static constexpr std::chrono::milliseconds kLongestBurst{1};

  TimePoint start_;
  TimePoint last_access_;
};

}  // namespace lockstep::detail
