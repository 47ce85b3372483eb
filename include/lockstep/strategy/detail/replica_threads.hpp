// The threads of one `run`, and what becomes of their exceptions.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace lockstep::detail {

/// Runs a task on a thread for each local replica, and turns an exception into the job's failure.
class ReplicaThreads {
 public:
  using Task = Worker::Task;

  ReplicaThreads(const GroupResources& group, const Settings& settings, Health& health)
      : group_{&group}, settings_{&settings}, health_{&health} {}

  /// Runs `task` for every local replica at once. If any throws, all have ended before the first cause is rethrown.
  void run(const Task& task) {
    if (health_->failed()) health_->raise();
    if (running_.exchange(true))
      throw ConfigError{"run() was called while another run() of this strategy was going on"};
    const auto replicas = static_cast<std::size_t>(settings_->replicas);
    ended_ = std::vector<std::uint8_t>(replicas);
    any_threw_ = false;
    if (replicas == 1) {
      attempt(task, 0);
    } else {
      run_on_threads(task);
    }
    running_.store(false);
    if (any_threw_) health_->raise_original();
  }

  [[nodiscard]] bool is_running() const noexcept { return running_.load(); }

 private:
  [[nodiscard]] std::string name(std::size_t local_rank) const {
    return group_->topology.replica_name(group_->topology.first_rank(group_->worker) + static_cast<int>(local_rank));
  }

  void attempt(const Task& task, std::size_t local_rank) {
    try {
      task(local_rank);
    } catch (...) {
      fail(local_rank);
    }
    if (health_->in_child()) return;
    const std::scoped_lock lock{mutex_};
    ended_[local_rank] = 1;
    changed_.notify_one();
  }

  /// Call it while the replica's exception is being handled.
  void fail(std::size_t local_rank) {
    const auto message = [&] { return text(name(local_rank), " ", what_was_thrown()); };
    if (!health_->in_child()) {
      any_threw_ = true;
      if (is_hidden_by_wait()) try_allocating([&] { warn_of_hidden(message()); });
      health_->fail_if_out_of_memory(
          [&] { health_->report({Failure::Kind::replica_failed, message()}, std::current_exception()); });
    } else if (settings_->replicas == 1) {
      throw;
    } else {
      // The thread that called `run` was not forked along, so there is nobody to throw to.
      try_allocating([&] {
        write_log(settings_->log, LogLevel::warning, text("a forked child ends, because its copy of ", message()));
      });
    }
  }

  /// An exception that waits for a started call on its way out can leave the others waiting for calls that it has
  /// skipped. The job then fails with that wait first.
  [[nodiscard]] bool is_hidden_by_wait() const {
    if (!health_->failed()) return false;
    const Failure::Kind kind = health_->cause().kind;
    try {
      throw;
    } catch (const Mismatch&) {
      return false;
    } catch (const Timeout&) {
      return false;
    } catch (...) {
      return kind == Failure::Kind::mismatch || kind == Failure::Kind::timeout;
    }
  }

  void warn_of_hidden(const std::string& thrown) const {
    write_log(settings_->log, LogLevel::warning, thrown + ", which may be why the job has failed");
  }

  void run_on_threads(const Task& task) {
    std::vector<std::thread> threads;
    try {
      threads.reserve(ended_.size());
      while (threads.size() < ended_.size()) {
        threads.emplace_back([this, &task, local_rank = threads.size()] { attempt(task, local_rank); });
      }
      try_allocating([this] { watch(); });
    } catch (const std::exception& error) {
      any_threw_ = true;
      health_->fail_if_out_of_memory([&] {
        health_->report({Failure::Kind::system, text("no thread for ", name(threads.size()), ": ", error.what())});
      });
    }
    for (std::thread& thread : threads) thread.join();
  }

  /// A replica learns of a failure in its next collective, and nothing can stop it before. If it takes long to get
  /// there, the cause is logged, so that the wait for it is not a silent one.
  void watch() {
    using namespace std::chrono_literals;
    std::unique_lock lock{mutex_};
    const auto first_running = [this] { return std::ranges::find(ended_, 0); };
    const auto all_ended = [&] { return first_running() == ended_.end(); };
    while (!health_->failed()) {
      if (changed_.wait_for(lock, 1s, all_ended)) return;
    }
    if (changed_.wait_for(lock, 1s, all_ended)) return;
    const auto straggler = static_cast<std::size_t>(first_running() - ended_.begin());
    lock.unlock();
    write_log(settings_->log, LogLevel::warning,
              text("the job has failed, and run() is waiting for ", name(straggler),
                   " to return or make a collective call. The cause: ", health_->cause().message));
  }

  const GroupResources* group_;
  const Settings* settings_;
  Health* health_;
  std::atomic<bool> running_{false};
  std::atomic<bool> any_threw_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::uint8_t> ended_;
};

}  // namespace lockstep::detail
