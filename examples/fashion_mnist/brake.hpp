// What --slow-down does: it makes this worker a straggler.
#pragma once

#include <chrono>
#include <ctime>
#include <thread>

namespace fashion_mnist {

[[nodiscard]] inline std::chrono::nanoseconds time_computed() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

/// Returns what `work` does, no sooner than `factor` times the processor time that it took.
template <class Work>
double slowed(double factor, const Work& work) {
  if (factor <= 1) return work();
  const auto began = std::chrono::steady_clock::now();
  const auto computed_before = time_computed();
  const double result = work();
  std::this_thread::sleep_until(began + ((time_computed() - computed_before) * factor));
  return result;
}

}  // namespace fashion_mnist
