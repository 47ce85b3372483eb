// Sleeping until another thread or process has written something.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>
#include <lockstep/base/clock.hpp>

namespace lockstep::detail {

/// A futex in zeroed memory, which may be shared. Waking costs one load unless somebody sleeps.
class WakeWord {
 public:
  /// Returns if `is_ready`, and otherwise at the next `wake`, or after `limit`, which is less than a second.
  void sleep_unless(const auto& is_ready, Duration limit) {
    const std::uint32_t word = word_.fetch_or(kSleepers) | kSleepers;
    if (is_ready()) return;
    const timespec timeout{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds{limit}.count()};
    futex(FUTEX_WAIT, word, &timeout);
  }

  /// It must follow the write in sequentially consistent order. Then either a sleeper has seen that, or this sees the
  /// sleeper.
  void wake() noexcept {
    std::uint32_t word = word_.load();
    if ((word & kSleepers) != 0 && word_.compare_exchange_strong(word, word + 1)) {
      futex(FUTEX_WAKE, std::numeric_limits<int>::max(), nullptr);
    }
  }

 private:
  /// Adding one clears it and makes a new value, so no late sleeper waits on an old one.
  static constexpr std::uint32_t kSleepers = 1;

  void futex(int operation, std::uint32_t value, const timespec* timeout) noexcept {
    ::syscall(SYS_futex, &word_, operation, value, timeout, nullptr, 0);
  }

  std::atomic<std::uint32_t> word_;
};

}  // namespace lockstep::detail
