// Collectives on host memory that go on while the replica's own thread computes.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/recorder.hpp>
#include <lockstep/core/signals.hpp>
#include <lockstep/core/text.hpp>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// One replica's queue of *jobs*, each a few blocking calls on that replica. They run in order and one at a time, and
/// any other call first waits for them all. So a replica has one sequence of calls, which is checked as ever.
///
/// A thread is started for the first job. A job that it has not begun when it is waited for runs on the waiter.
class Background {
 public:
  /// Counts the jobs from 1.
  using Ticket = std::uint64_t;

  explicit Background(const Health& health, Recorder* recorder = nullptr) : health_{&health}, recorder_{recorder} {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() {
    if (!thread_.joinable()) return;
    {
      const std::scoped_lock lock{mutex_};
      is_ending_ = true;
    }
    has_job_.notify_one();
    thread_.join();
  }

  /// @throws the job's failure, if it has failed.
  [[nodiscard]] Ticket submit(std::function<void()> job) {
    if (health_->failed()) {
      make_way();  // the caller may free what an earlier job is in
      health_->raise();
    }
    if (!thread_.joinable()) start();
    std::unique_lock lock{mutex_};
    jobs_.push_back(std::move(job));
    const Ticket ticket = ++submitted_;
    is_idle_.store(false);
    lock.unlock();
    has_job_.notify_one();
    return ticket;
  }

  /// @throws the first exception of any job so far.
  void wait(Ticket ticket) {
    if (health_->in_child()) health_->raise();
    if (const std::exception_ptr error = settle(ticket)) std::rethrow_exception(error);
  }

  /// For a destructor, whose memory a job may be using. An error is still there for the next call.
  void wait_quietly(Ticket ticket) noexcept {
    if (!health_->in_child()) static_cast<void>(settle(ticket));
  }

  /// At the start of every call, also of one that a job makes.
  void make_way() {
    if (!is_idle_.load(std::memory_order_acquire) && !is_in_job()) wait(submitted_);
  }

  /// Whether the calling thread is running a job.
  [[nodiscard]] bool is_in_job() const noexcept { return runner_.load() == std::this_thread::get_id(); }

  /// Whether a job is running beside the replica's own work, and so should not keep a core busy while it waits.
  [[nodiscard]] bool is_unattended() const noexcept {
    return !is_idle_.load(std::memory_order_relaxed) && !is_awaited_.load(std::memory_order_relaxed);
  }

 private:
  void start() {
    try {
      thread_ = std::thread{[this] { serve(); }};
    } catch (const std::system_error& error) {
      throw Error{text("no thread for asynchronous collectives: ", error.what())};
    }
  }

  [[nodiscard]] bool is_running() const noexcept { return runner_.load() != std::thread::id{}; }

  void serve() {
    block_signals();
    std::unique_lock lock{mutex_};
    for (;;) {
      has_job_.wait(lock, [this] { return is_ending_ || (!jobs_.empty() && !is_running() && !is_awaited_.load()); });
      if (is_ending_) return;
      run_next(lock);
      has_finished_.notify_one();
    }
  }

  [[nodiscard]] std::exception_ptr settle(Ticket ticket) noexcept {
    std::unique_lock lock{mutex_};
    const Timed timed{finished_ < ticket ? recorder_ : nullptr,
                      Timed::Thread::blocked,
                      TraceEvent::Kind::wait,
                      {},
                      "wait for background calls"};
    is_awaited_.store(true);
    while (finished_ < ticket) is_running() ? has_finished_.wait(lock) : run_next(lock);
    is_awaited_.store(false);
    if (!jobs_.empty()) has_job_.notify_one();
    return error_;
  }

  void run_next(std::unique_lock<std::mutex>& lock) noexcept {
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    std::exception_ptr error = error_;
    runner_.store(std::this_thread::get_id());
    lock.unlock();
    try {
      if (!error) job();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    runner_.store({});
    error_ = std::move(error);
    is_idle_.store(++finished_ == submitted_ && !error_, std::memory_order_release);
  }

  std::atomic<bool> is_idle_{true};
  std::atomic<bool> is_awaited_{false};
  std::atomic<std::thread::id> runner_{};
  const Health* health_;
  Recorder* recorder_;
  std::mutex mutex_;
  std::condition_variable has_job_;
  std::condition_variable has_finished_;
  std::deque<std::function<void()>> jobs_;
  Ticket submitted_ = 0;  // only the replica's thread writes it
  Ticket finished_ = 0;
  std::exception_ptr error_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
