// What a worker knows about the state of its job. Replicas read it while they wait; the control thread adds to it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/failure_state.hpp>
#include <lockstep/core/detail/timeout_overrides.hpp>
#include <lockstep/core/detail/wait_board.hpp>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The replica that has begun the fewest calls, of some set of replicas.
struct SlowestReplica {
  int rank = 0;
  std::uint64_t calls = std::numeric_limits<std::uint64_t>::max();  ///< The default stands for an empty set.
};

/// A worker that ended in good order.
struct Departure {
  int worker = 0;
  std::uint64_t calls = 0;  ///< It took part in this many; any later call cannot finish.
};

/// A worker's failure state, and the progress that heartbeats carry. Safe to use from any thread.
class Health : public FailureState {
 public:
  explicit Health(int replicas, Observer observer = {})
      : FailureState{replicas, std::move(observer)}, calls_(static_cast<std::size_t>(replicas)) {}

  /// How many calls that replica has begun. Only it writes this.
  [[nodiscard]] std::atomic<std::uint64_t>& calls(int local_rank) {
    return calls_[static_cast<std::size_t>(local_rank)].count;
  }

  [[nodiscard]] TimeoutOverrides& timeout_overrides() noexcept { return timeout_overrides_; }
  [[nodiscard]] WaitBoard& wait_board() noexcept { return wait_board_; }

  /// The slowest local replica, by its local rank.
  [[nodiscard]] SlowestReplica slowest_local_replica() const {
    SlowestReplica slowest;
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      const std::uint64_t calls = calls_[index].count.load(std::memory_order_relaxed);
      if (calls < slowest.calls) slowest = {.rank = static_cast<int>(index), .calls = calls};
    }
    return slowest;
  }

  /// The slowest replica of the whole job, as of the last heartbeat.
  [[nodiscard]] SlowestReplica slowest_replica() const {
    const std::scoped_lock lock{mutex_};
    return slowest_replica_;
  }

  void note(SlowestReplica slowest) {
    const std::scoped_lock lock{mutex_};
    slowest_replica_ = slowest;
  }

  /// The worker that left earliest, if any has.
  [[nodiscard]] std::optional<Departure> departure() const {
    const std::scoped_lock lock{mutex_};
    return departure_;
  }

  void note(Departure departure) {
    const std::scoped_lock lock{mutex_};
    if (!departure_ || departure.calls < departure_->calls) departure_ = departure;
    departed_.push_back(departure.worker);
  }

  [[nodiscard]] bool has_left(std::size_t worker) const {
    const std::scoped_lock lock{mutex_};
    return std::ranges::find(departed_, static_cast<int>(worker)) != departed_.end();
  }

  /// True for only the first local replica to have waited that long in that call, which then speaks for the worker.
  [[nodiscard]] bool claim_warning(std::uint64_t call, Duration waited) {
    const std::scoped_lock lock{mutex_};
    if (std::pair{call, waited} <= last_warning_) return false;
    last_warning_ = {call, waited};
    return true;
  }

 private:
  struct alignas(128) Calls {
    std::atomic<std::uint64_t> count{0};
  };

  std::vector<Calls> calls_;
  TimeoutOverrides timeout_overrides_;
  WaitBoard wait_board_;
  mutable std::mutex mutex_;
  SlowestReplica slowest_replica_;
  std::optional<Departure> departure_;
  std::vector<int> departed_;
  std::pair<std::uint64_t, Duration> last_warning_;
};

}  // namespace lockstep::detail
