// The first cause of a job's failure, as one worker knows it.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/error.hpp>
#include <mutex>
#include <new>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Keeps the first failure, and passes it on to the other workers. Safe to use from any thread.
class FailureState {
 public:
  /// Gets the first cause before any replica can throw it, and whether it came by `report`.
  using Observer = std::function<void(const Failure&, bool is_found_here)>;

  explicit FailureState(int replicas, Observer observer = {})
      : peer_access_(static_cast<std::size_t>(replicas)), observer_{std::move(observer)} {
    static_cast<void>(out_of_memory_error());
  }

  /// Sets who passes a local failure on to the other workers. Call it before any replica runs.
  void spread_with(std::function<void(const Failure&)> spread) { spread_ = std::move(spread); }

  /// Sets who polls for their failures, where no thread listens to them. Any thread may call `listener`.
  void listen_with(std::function<void()> listener) { listener_ = std::move(listener); }

  /// Polls for the other workers' failures, for whoever waits for something other than a call on the host.
  void listen() const {
    if (listener_ && !in_child()) listener_();
  }

  /// Whether this process is a forked copy of the worker. There, use only `failed`, `report` and those that raise.
  [[nodiscard]] bool in_child() const noexcept { return fork_.in_child(); }

  /// True in a forked child too, so that whatever stops at a failure also keeps a child out of its parent's job.
  [[nodiscard]] bool failed() const noexcept { return failed_.load() || in_child(); }

  /// Records a failure found in this worker, and spreads it, unless one is known already. `thrown` is the user's own
  /// exception, if that was the cause. Without the memory for that, it is `fail_out_of_memory`.
  void report(const Failure& failure, std::exception_ptr thrown = nullptr) {
    if (!record(failure, std::move(thrown), true) || !spread_) return;
    try {
      spread_(failure);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory; the others see this worker go
    }
  }

  /// Records a failure that the other workers have been told of.
  void adopt(const Failure& failure) { record(failure, nullptr, false); }

  /// Records that this worker has no memory left, without needing any. The other workers are not told.
  void fail_out_of_memory() noexcept {
    if (in_child()) return;
    const std::scoped_lock lock{mutex_};
    if (failed()) return;
    cause_ = std::move(out_of_memory_);
    publish(true);
  }

  /// Runs `work` where no exception may escape. Running out of memory in it is the job's failure.
  template <class Work>
  void fail_if_out_of_memory(const Work& work) {
    if (!try_allocating(work)) fail_out_of_memory();
  }

  /// The first cause. Only after `failed()`; it never changes from then on.
  [[nodiscard]] const Failure& cause() const noexcept { return cause_; }

  /// Throws the first cause, once no local replica is in another's buffer: the thrower is about to free its own.
  /// That wait is short, because each access is one bounded piece of work and none starts after a failure.
  [[noreturn]] void raise() const {
    if (in_child()) {
      throw ConfigError{
          "this process is a forked child, and the strategy belongs to its parent. A child can neither make collective "
          "calls nor finish run(); end it with _exit or exec."};
    }
    for (const PeerAccess& access : peer_access_) {
      while (access.threads.load() != 0) std::this_thread::yield();
    }
    try {
      cause_.raise();
    } catch (const std::bad_alloc&) {
      throw Error{out_of_memory_error()};
    }
  }

  /// Like `raise`, but throws the user's own exception if the first cause was one in this worker.
  [[noreturn]] void raise_original() const {
    if (!in_child() && thrown_) std::rethrow_exception(thrown_);
    raise();
  }

 private:
  friend class PeerAccessGuard;

  struct alignas(128) PeerAccess {
    std::atomic<int> threads{0};  ///< Each of a replica's groups may have one.
  };

  bool record(const Failure& failure, std::exception_ptr thrown, bool is_found_here) {
    if (in_child()) return false;
    const std::scoped_lock lock{mutex_};
    if (failed()) return false;
    const bool is_copied = try_allocating([&] { cause_ = failure; });
    if (!is_copied) cause_ = std::move(out_of_memory_);
    thrown_ = std::move(thrown);
    publish(is_found_here || !is_copied);
    return true;
  }

  void publish(bool is_found_here) {
    if (observer_) try_allocating([&] { observer_(cause_, is_found_here); });
    failed_.store(true);
  }

  std::atomic<bool> failed_{false};
  ForkSensor fork_;
  std::vector<PeerAccess> peer_access_;  // by local rank
  Observer observer_;
  std::function<void(const Failure&)> spread_;
  std::function<void()> listener_;
  std::mutex mutex_;
  Failure cause_;
  Failure out_of_memory_{Failure::Kind::system, std::string{kOutOfMemory}};
  std::exception_ptr thrown_;
};

/// Marks a replica as being in other replicas' buffers. Both its counter and the failure flag are sequentially
/// consistent, so either the replica sees the failure and stays out, or `FailureState::raise` sees it and waits.
class PeerAccessGuard {
 public:
  PeerAccessGuard(FailureState& state, int local_rank)
      : threads_{&state.peer_access_[static_cast<std::size_t>(local_rank)].threads} {
    threads_->fetch_add(1);
    if (state.failed()) {
      threads_->fetch_sub(1);
      state.raise();
    }
  }

  PeerAccessGuard(const PeerAccessGuard&) = delete;
  PeerAccessGuard& operator=(const PeerAccessGuard&) = delete;
  ~PeerAccessGuard() { threads_->fetch_sub(1, std::memory_order_release); }

 private:
  std::atomic<int>* threads_;
};

}  // namespace lockstep::detail
