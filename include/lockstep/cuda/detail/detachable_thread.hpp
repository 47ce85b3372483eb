// A thread for calls to the driver or to NCCL that may never return.
#pragma once

#include <algorithm>
#include <chrono>
#include <future>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <span>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// A thread that is detached if it has not ended when this object does. Its task must own all that it uses.
class DetachableThread {
 public:
  /// The thread ends once `task` has run and been destroyed. It must not throw.
  template <class Task>
  explicit DetachableThread(Task task) {
    std::promise<void> end;
    ended_ = end.get_future();
    thread_ = start_thread("a GPU", [task = std::move(task), end = std::move(end)]() mutable {
      block_signals();
      Task{std::move(task)}();
      end.set_value();
    });
  }
  DetachableThread(DetachableThread&&) noexcept = default;
  DetachableThread& operator=(DetachableThread&&) = delete;

  ~DetachableThread() {
    if (!thread_.joinable()) return;
    ends_within({}) ? thread_.join() : thread_.detach();
  }

  [[nodiscard]] bool ends_within(Duration limit) const { return ended_.wait_for(limit) == std::future_status::ready; }

 private:
  std::future<void> ended_;
  std::thread thread_;
};

/// Waits for all of `threads`, for `limit` at most.
[[nodiscard]] inline bool all_end_within(std::span<const DetachableThread> threads, Duration limit) {
  const auto ends_soon = [](const DetachableThread& thread) {
    return thread.ends_within(std::chrono::milliseconds{20});
  };
  return poll_until(limit, [&] { return std::ranges::all_of(threads, ends_soon); });
}

}  // namespace lockstep::detail
