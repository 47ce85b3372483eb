// The waiting loop for everything but a collective's own, which is `Driver`.
#pragma once

#include <algorithm>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <thread>

namespace lockstep::detail {

/// Calls `is_done` until it holds or `deadline` expires, and returns whether it held. `deadline` is a `Deadline` or has
/// its members, and `warn` is called when it says so. `is_done` may throw, and may block for up to 100 ms.
[[nodiscard]] bool poll_until(auto& deadline, const auto& is_done, const auto& warn) {
  constexpr std::chrono::milliseconds kYieldFor{4};
  constexpr Duration kLongestSleep = std::chrono::milliseconds{2};
  constexpr std::chrono::milliseconds kInterval{100};
  constexpr int kOvershoot = 256;  // a sleeper is late by this fraction of its wait at most

  while (!is_done()) {
    const Deadline::Status status = deadline.tick(Clock::now(), kInterval);
    if (status == Deadline::Status::expired) return false;
    if (status == Deadline::Status::warn) warn();
    if (deadline.waited() < kYieldFor) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(deadline.waited() / kOvershoot, kLongestSleep));
    }
  }
  return true;
}

/// The same for `limit` at most, with no warning.
[[nodiscard]] bool poll_until(Duration limit, const auto& is_done) {
  Deadline deadline{Clock::now(), limit};
  return poll_until(deadline, is_done, [] {});
}

}  // namespace lockstep::detail
