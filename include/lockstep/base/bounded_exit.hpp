// Letting a process end although one of its threads is stuck for good.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <lockstep/base/config.hpp>
#include <thread>

namespace lockstep::detail {

/// From now on, a call of `exit` ends the process within three seconds, with its own status. It would otherwise wait
/// for ever for a lock that the stuck thread holds: a static object's, or in newer glibc that of any `FILE` being read.
inline void bound_exit() noexcept {
  const auto start_timer = [](int status, void* /*argument*/) {
    try {
      std::thread{[status] {
        std::this_thread::sleep_for(std::chrono::seconds{3});
        ::_exit(status);
      }}.detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): most exits need no timer
    }
    std::fflush(stdout);
  };
  [[maybe_unused]] static const int once = ::on_exit(start_timer, nullptr);
}

}  // namespace lockstep::detail
