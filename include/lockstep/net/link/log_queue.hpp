// Logging for a thread that must never block.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/log.hpp>
#include <mutex>
#include <new>
#include <string>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// Passes warnings to the sink on a thread of its own, which starts with the first. A sink blocks when nobody reads the
/// worker's output, and heartbeats must go on meanwhile.
class LogQueue {
 public:
  explicit LogQueue(LogSink sink) : sink_{std::move(sink)} {}
  LogQueue(const LogQueue&) = delete;
  LogQueue& operator=(const LogQueue&) = delete;

  /// Waits for the sink to take what is queued, as any other output of the worker would.
  ~LogQueue() {
    {
      const std::scoped_lock lock{mutex_};
      is_ending_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  void warn(std::string warning) {
    const std::scoped_lock lock{mutex_};
    if (!thread_.joinable()) thread_ = std::thread{[this] { serve(); }};
    if (lines_.size() < kMaxLines) {
      lines_.push_back(std::move(warning));
    } else {
      ++dropped_;
    }
    changed_.notify_one();
  }

 private:
  static constexpr std::size_t kMaxLines = 1024;

  void serve() noexcept {
    block_signals();
    std::unique_lock lock{mutex_};
    for (;;) {
      changed_.wait(lock, [this] { return is_ending_ || !lines_.empty(); });
      if (lines_.empty()) return;
      const std::string line = std::move(lines_.front());
      lines_.pop_front();
      const std::size_t dropped = lines_.empty() ? std::exchange(dropped_, 0) : 0;
      lock.unlock();
      try {
        write_log(sink_, LogLevel::warning, line);
        if (dropped != 0)
          write_log(sink_, LogLevel::warning,
                    text(counted(dropped, "more warning"), " went unlogged while the log was blocked"));
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no memory to say so either
      }
      lock.lock();
    }
  }

  LogSink sink_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;
  std::size_t dropped_ = 0;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
