// What a worker knows about the state of its job. Replicas read it while they wait; the control thread adds to it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/fork.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/sections.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

class Background;
struct ElasticSeat;
class Recorder;
struct StepCounter;

/// The replica that has begun the fewest calls, of some set of replicas.
struct Laggard {
  int rank = 0;
  std::uint64_t calls = std::numeric_limits<std::uint64_t>::max();  ///< The default stands for an empty set.
};

/// A worker that ended in good order.
struct Departure {
  int worker = 0;
  std::uint64_t calls = 0;  ///< It took part in this many; any later call cannot finish.
};

/// Keeps the first cause of a failure, and how far each local replica has come. Safe to use from any thread.
class Health {
 public:
  /// What one local replica shows to the other threads.
  struct alignas(128) Activity {
    std::atomic<std::uint64_t> calls{0};  ///< Calls begun.
    std::atomic<bool> visiting{false};    ///< It is reading or writing other replicas' buffers.
    Background* background = nullptr;     ///< Its queue of asynchronous calls, if it has company.
    std::shared_ptr<Recorder> recorder;   ///< Null unless somebody is looking at its time.
    std::uint64_t turns = 0;              ///< Gradients that its LibTorch wrappers have handed on. Only they use it.
  };

  /// What the status lines need. Both are empty without them.
  struct Onlooker {
    /// Gets the first cause before any replica can throw it, and whether it came by `report`.
    std::function<void(const Failure&, bool is_found_here)> on_failure;
    std::shared_ptr<StepCounter> steps;
  };

  explicit Health(int replicas, LogSink log = {}, Onlooker onlooker = {})
      : activities_(static_cast<std::size_t>(replicas)), log_{std::move(log)}, onlooker_{std::move(onlooker)} {}

  /// Where that replica counts its batches, or null if it need not.
  [[nodiscard]] std::shared_ptr<StepCounter> steps(std::size_t local_rank) const {
    return local_rank == 0 ? onlooker_.steps : nullptr;
  }

  /// The strategy's sink, for code that has only a replica.
  [[nodiscard]] const LogSink& log() const noexcept { return log_; }

  [[nodiscard]] Activity& activity(int local_rank) { return activities_[static_cast<std::size_t>(local_rank)]; }

  /// Null unless the job is elastic.
  [[nodiscard]] ElasticSeat* elastic_seat() const noexcept { return elastic_seat_; }
  void seat_in(ElasticSeat& seat) noexcept { elastic_seat_ = &seat; }

  [[nodiscard]] Sections& sections() noexcept { return sections_; }

  /// Sets who passes a local failure on to the other workers. Call it before any replica runs.
  void spread_with(std::function<void(const Failure&)> spread) { spread_ = std::move(spread); }

  /// The same for a strategy with no thread that listens to the other workers. Any thread may call `listener`.
  void listen_with(std::function<void()> listener) { listener_ = std::move(listener); }

  /// Takes in their news, for whoever waits for something other than a call on the host.
  void listen() const {
    if (listener_ && !in_child()) listener_();
  }

  /// Whether this process is a forked copy of the worker. There, use only `failed`, `report` and the two that raise.
  [[nodiscard]] bool in_child() const noexcept { return fork_.in_child(); }

  /// True in a forked child too, so that whatever stops at a failure also keeps a child out of its parent's job.
  [[nodiscard]] bool failed() const noexcept { return failed_.load() || in_child(); }

  /// Records a failure found in this worker, and spreads it, unless one is known already. `thrown` is the user's own
  /// exception, if that was the cause.
  void report(const Failure& failure, std::exception_ptr thrown = nullptr) {
    if (record(failure, std::move(thrown), true) && spread_) spread_(failure);
  }

  /// Records a failure that the other workers have been told of.
  void adopt(const Failure& failure) { record(failure, nullptr, false); }

  /// The first cause. Only after `failed()`; it never changes from then on.
  [[nodiscard]] const Failure& cause() const noexcept { return cause_; }

  /// Throws the first cause, once no local replica is in another's buffer: the thrower is about to free its own.
  /// That wait is short, because a visit is one bounded piece of work and none starts after a failure.
  [[noreturn]] void raise() const {
    if (in_child()) {
      throw ConfigError{
          "this process is a forked child, and the strategy belongs to its parent. A child can neither make collective "
          "calls nor finish run(); end it with _exit or exec."};
    }
    for (const Activity& activity : activities_) {
      while (activity.visiting.load()) std::this_thread::yield();
    }
    cause_.raise();
  }

  /// Like `raise`, but throws the user's own exception if the first cause was one in this worker.
  [[noreturn]] void raise_original() const {
    if (!in_child() && thrown_) std::rethrow_exception(thrown_);
    raise();
  }

  /// The slowest local replica, by its local rank.
  [[nodiscard]] Laggard local_laggard() const {
    Laggard slowest;
    for (std::size_t index = 0; index < activities_.size(); ++index) {
      const std::uint64_t calls = activities_[index].calls.load(std::memory_order_relaxed);
      if (calls < slowest.calls) slowest = {.rank = static_cast<int>(index), .calls = calls};
    }
    return slowest;
  }

  /// The slowest replica of the whole job, as of the last heartbeat.
  [[nodiscard]] Laggard job_laggard() const {
    const std::scoped_lock lock{mutex_};
    return job_laggard_;
  }

  void note(Laggard job_laggard) {
    const std::scoped_lock lock{mutex_};
    job_laggard_ = job_laggard;
  }

  /// The worker that left earliest, if any has.
  [[nodiscard]] std::optional<Departure> departure() const {
    const std::scoped_lock lock{mutex_};
    return departure_;
  }

  void note(Departure departure) {
    const std::scoped_lock lock{mutex_};
    if (!departure_ || departure.calls < departure_->calls) departure_ = departure;
  }

  /// True for only the first local replica to have waited that long in that call, which then speaks for the worker.
  [[nodiscard]] bool claim_warning(std::uint64_t call, Duration waited) {
    const std::scoped_lock lock{mutex_};
    if (std::pair{call, waited} <= last_warning_) return false;
    last_warning_ = {call, waited};
    return true;
  }

 private:
  bool record(const Failure& failure, std::exception_ptr thrown, bool is_found_here) {
    if (in_child()) return false;
    const std::scoped_lock lock{mutex_};
    if (failed()) return false;
    cause_ = failure;
    thrown_ = std::move(thrown);
    if (onlooker_.on_failure) onlooker_.on_failure(failure, is_found_here);
    failed_.store(true);
    return true;
  }

  std::atomic<bool> failed_{false};
  ForkSensor fork_;
  std::vector<Activity> activities_;
  LogSink log_;
  Onlooker onlooker_;
  ElasticSeat* elastic_seat_ = nullptr;
  std::function<void(const Failure&)> spread_;
  std::function<void()> listener_;
  mutable std::mutex mutex_;
  Failure cause_;
  std::exception_ptr thrown_;
  Sections sections_;
  Laggard job_laggard_;
  std::optional<Departure> departure_;
  std::pair<std::uint64_t, Duration> last_warning_;
};

/// Marks a replica as being in other replicas' buffers. Both its flag and the failure flag are sequentially
/// consistent, so either the visitor sees the failure and stays out, or `Health::raise` sees the visitor and waits.
class Visit {
 public:
  Visit(const Health& health, Health::Activity& activity) : activity_{&activity} {
    activity.visiting.store(true);
    if (health.failed()) {
      activity.visiting.store(false);
      health.raise();
    }
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { activity_->visiting.store(false, std::memory_order_release); }

 private:
  Health::Activity* activity_;
};

}  // namespace lockstep::detail
