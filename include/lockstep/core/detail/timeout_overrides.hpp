// The progress limits that a job's open `ProgressLimit`s ask for.
#pragma once

#include <algorithm>
#include <atomic>
#include <lockstep/base/clock.hpp>
#include <mutex>
#include <set>

namespace lockstep::detail {

/// The open limits of this worker, and the longest of the others'. Zero stands for none. Safe to use from any thread,
/// and reading takes no lock.
class TimeoutOverrides {
 public:
  void open(Duration limit) {
    const std::scoped_lock lock{mutex_};
    open_.insert(limit);
    local_.store(*open_.rbegin());
  }

  void close(Duration limit) {
    const std::scoped_lock lock{mutex_};
    open_.erase(open_.find(limit));
    local_.store(open_.empty() ? Duration::zero() : *open_.rbegin());
  }

  /// The longest limit of this worker's own, for its heartbeat.
  [[nodiscard]] Duration local_limit() const noexcept { return local_.load(); }

  /// The longest of the other workers', as of the last heartbeat.
  void note_remote(Duration limit) noexcept { remote_.store(limit); }

  /// The longest limit that is open in the job.
  [[nodiscard]] Duration longest() const noexcept { return std::max(local_.load(), remote_.load()); }

 private:
  std::mutex mutex_;
  std::multiset<Duration> open_;
  std::atomic<Duration> local_{Duration::zero()};
  std::atomic<Duration> remote_{Duration::zero()};
};

}  // namespace lockstep::detail
