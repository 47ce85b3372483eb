// Collectives on host memory that go on while the replica's own thread computes.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/failure_state.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <mutex>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// One replica's queue of *jobs* in one group, each a few blocking calls there. They run in order and one at a time,
/// and any other call in that group first waits for them all. So a group has one sequence of calls, which is checked as
/// ever.
///
/// A thread is started for the first job. A job that it has not begun when it is waited for runs on the waiter.
class Background {
 public:
  /// Counts the jobs from 1.
  using Ticket = std::uint64_t;

  explicit Background(const FailureState& failure, Recorder* recorder = nullptr)
      : failure_{&failure}, recorder_{recorder} {}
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

  /// The thread leaves the queue alone until `not_before`, or until the next job comes.
  /// @throws the job's failure, if it has failed.
  [[nodiscard]] Ticket submit(std::function<void()> job, TimePoint not_before = {}) {
    if (failure_->failed()) {
      drain();  // the caller may free what an earlier job is in
      failure_->raise();
    }
    if (!thread_.joinable()) thread_ = start_thread("asynchronous collectives", [this] { serve(); });
    std::unique_lock lock{mutex_};
    jobs_.push_back(std::move(job));
    not_before_ = not_before;
    const Ticket ticket = ++submitted_;
    is_idle_.store(false);
    lock.unlock();
    has_job_.notify_one();
    return ticket;
  }

  /// @throws the first exception of any job so far.
  void wait(Ticket ticket) {
    if (failure_->in_child()) failure_->raise();
    if (const std::exception_ptr error = settle(ticket)) std::rethrow_exception(error);
  }

  /// For a destructor, whose memory a job may be using. An error is still there for the next call.
  void wait_quietly(Ticket ticket) noexcept {
    if (!failure_->in_child()) static_cast<void>(settle(ticket));
  }

  /// Waits for all jobs, unless the caller is one. Every call starts with this.
  void drain() {
    if (!is_idle_.load(std::memory_order_acquire) && !is_in_job()) wait(submitted_);
  }

  /// `wait_quietly` for all jobs.
  void drain_quietly() noexcept { wait_quietly(submitted_); }

  /// Whether it has no job. If so, what the last one wrote can be read.
  [[nodiscard]] bool is_idle() const noexcept { return is_idle_.load(std::memory_order_acquire); }

  /// Whether the replica's own thread is waiting for the running job. If so, what it wrote before can be read.
  [[nodiscard]] bool is_awaited() const noexcept { return is_awaited_.load(); }

  /// Whether the calling thread is running a job.
  [[nodiscard]] bool is_in_job() const noexcept { return runner_.load() == std::this_thread::get_id(); }

  /// Whether a job is running beside the replica's own work, and so should not keep a core busy while it waits.
  [[nodiscard]] bool is_unattended() const noexcept {
    return !is_idle_.load(std::memory_order_relaxed) && !is_awaited_.load(std::memory_order_relaxed);
  }

 private:
  [[nodiscard]] bool is_running() const noexcept { return runner_.load() != std::thread::id{}; }

  void serve() {
    block_signals();
    std::unique_lock lock{mutex_};
    for (;;) {
      has_job_.wait(lock, [this] { return is_ending_ || (!jobs_.empty() && !is_running() && !is_awaited_.load()); });
      if (is_ending_) return;
      if (const TimePoint due = not_before_; due != TimePoint{} && Clock::now() < due) {
        has_job_.wait_until(lock, due);
        continue;
      }
      run_next(lock);
    }
  }

  [[nodiscard]] std::exception_ptr settle(Ticket ticket) noexcept {
    std::unique_lock lock{mutex_};
    if (finished_ >= ticket) return error_;  // or a later job would seem to be awaited
    const Timed timed{recorder_, Timed::Thread::blocked, TraceEvent::Kind::wait, {}, "wait for background calls"};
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
      const CallbackScope outside{nullptr};  // its waiter may be in a callback, but the job's calls are in order
      const OwnCall none;
      if (!error) job();
    } catch (...) {
      error = current_error();
    }
    lock.lock();
    runner_.store({});
    error_ = std::move(error);
    is_idle_.store(++finished_ == submitted_ && !error_, std::memory_order_release);
    has_finished_.notify_all();  // a destructor may wait beside another thread's call
  }

  std::atomic<bool> is_idle_{true};
  std::atomic<bool> is_awaited_{false};
  std::atomic<std::thread::id> runner_{};
  const FailureState* failure_;
  Recorder* recorder_;
  std::mutex mutex_;
  std::condition_variable has_job_;
  std::condition_variable has_finished_;
  std::deque<std::function<void()>> jobs_;
  Ticket submitted_ = 0;  // written under the replica's CallGuard
  Ticket finished_ = 0;
  TimePoint not_before_;
  std::exception_ptr error_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
