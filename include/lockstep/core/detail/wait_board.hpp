// The reports of a worker's replicas that are blocked.
#pragma once

#include <atomic>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/wait_graph.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A worker's current `Wait`s, which its heartbeats carry to the chief. Safe to use from any thread.
class WaitBoard {
 public:
  /// Replaces the report of `owner`. Returns the failure if the worker's own replicas are now deadlocked.
  [[nodiscard]] std::optional<Failure> post(const void* owner, Wait wait) {
    const std::scoped_lock lock{mutex_};
    waits_.insert_or_assign(owner, std::move(wait));
    std::vector<const Wait*> all;
    all.reserve(waits_.size());
    for (const auto& [key, each] : waits_) all.push_back(&each);
    return find_deadlock(all);
  }

  void remove(const void* owner) noexcept {
    const std::scoped_lock lock{mutex_};
    waits_.erase(owner);
  }

  [[nodiscard]] std::vector<Wait> waits() const {
    const std::scoped_lock lock{mutex_};
    std::vector<Wait> all;
    all.reserve(waits_.size());
    for (const auto& [key, each] : waits_) all.push_back(each);
    return all;
  }

  /// Whether any replica of the job has a report. The job's own collectives form no cycle, so they report only then.
  [[nodiscard]] bool is_in_use() const {
    const std::scoped_lock lock{mutex_};
    return is_used_elsewhere_.load() || !waits_.empty();
  }

  /// As of the last heartbeat.
  void note_remote(bool is_used) noexcept { is_used_elsewhere_.store(is_used); }

 private:
  mutable std::mutex mutex_;
  std::map<const void*, Wait> waits_;
  std::atomic<bool> is_used_elsewhere_{false};
};

}  // namespace lockstep::detail
