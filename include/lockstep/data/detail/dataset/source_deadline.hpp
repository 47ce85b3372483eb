// Timing a wait for a source against the job's progress limit.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// A `ProgressDeadline` for a replica that waits for its source. A replica without a `Context` has the default limit.
class SourceDeadline : public ProgressDeadline {
 public:
  /// `replica` must outlive it.
  explicit SourceDeadline(const ErasedReplica& replica)
      : ProgressDeadline{Clock::now(), overrides_of(replica), usual_limit(replica),
                         std::min<Duration>(kQuickLiveness, usual_limit(replica) / 2)},
        replica_{&replica} {}

  /// How long the replica may stay away from the others, who wait for it under the same limit.
  [[nodiscard]] Duration interval() const noexcept { return std::min<Duration>(std::chrono::seconds{1}, limit() / 4); }

  void warn(std::string_view awaited) const {
    log(text(describe(awaited, warned_at()), " It goes on waiting, up to ", limit(), " (", setting(), ")."));
  }

  [[nodiscard]] Timeout timeout(std::string_view awaited) const {
    return Timeout{text(describe(awaited, limit()), " If it is only slow, raise ", setting(),
                        "; if not, check its disk, server or writer.")};
  }

  /// Each replica speaks for its own source.
  void log(std::string_view warning) const {
    write_log(replica_->context() != nullptr ? replica_->context()->sink : LogSink{}, LogLevel::warning, warning);
  }

 private:
  [[nodiscard]] static const TimeoutOverrides& overrides_of(const ErasedReplica& replica) {
    static const TimeoutOverrides none;
    return replica.context() != nullptr ? replica.context()->health->timeout_overrides() : none;
  }

  [[nodiscard]] static Duration usual_limit(const ErasedReplica& replica) {
    return replica.context() != nullptr ? replica.context()->progress_timeout : Settings{}.progress_timeout;
  }

  [[nodiscard]] std::string describe(std::string_view awaited, Duration waited) const {
    return text("the data set of replica ", replica_->rank(), " has stopped answering: it has waited for ", waited,
                " for ", awaited, ".");
  }

  const ErasedReplica* replica_;
};

/// A wait for work that counts its moves. The limit runs from the last move.
class StallWatch {
 public:
  /// `replica` must outlive it.
  explicit StallWatch(const ErasedReplica& replica) : replica_{&replica} {}

  /// Begins the wait, unless it has begun. Returns when the next `check` is due.
  [[nodiscard]] Duration begin() noexcept {
    if (!deadline_) deadline_.emplace(*replica_);
    return deadline_->interval();
  }

  void end() noexcept { deadline_.reset(); }

  /// Warns when that is due. False at the limit, from when on there is a `timeout()`.
  [[nodiscard]] bool check(std::uint64_t moves, FunctionRef<std::string()> awaited) noexcept {
    if (std::exchange(moves_, moves) != moves) deadline_->restart(Clock::now());
    const Deadline::Status status = deadline_->tick(Clock::now(), deadline_->interval());
    try_allocating([&] {
      if (status == Deadline::Status::warn) deadline_->warn(awaited());
      if (status == Deadline::Status::expired) timeout_.emplace(deadline_->timeout(awaited()));
    });
    return status != Deadline::Status::expired;
  }

  /// Empty if there was no memory for it.
  [[nodiscard]] const std::optional<Timeout>& timeout() const noexcept { return timeout_; }

  /// For a caller that cannot throw it.
  void log_timeout() const noexcept {
    if (timeout_) try_allocating([this] { deadline_->log(cause_of(*timeout_)); });
  }

 private:
  const ErasedReplica* replica_;
  std::optional<SourceDeadline> deadline_;
  std::uint64_t moves_ = 0;
  std::optional<Timeout> timeout_;
};

/// Fails the job, so that all replicas throw `timeout`.
[[noreturn]] inline void fail_job(const ErasedReplica& replica, const Timeout& timeout) {
  if (replica.context() != nullptr) replica.context()->fail(timeout);
  throw Timeout{timeout};
}

/// Returns `work()`, from a thread that is left behind if it takes longer than the progress limit or the job fails.
/// So `work` must own all that it uses.
template <class Work>
[[nodiscard]] auto under_progress_limit(const ErasedReplica& replica, std::string_view awaited, Work work) {
  struct Outcome {
    decltype(work()) result{};
    std::exception_ptr error;
    std::atomic<bool> is_known{false};
  };
  const auto outcome = std::make_shared<Outcome>();
  start_thread("a data set", [outcome, work = std::move(work)] {
    block_signals();
    try {
      outcome->result = work();
    } catch (...) {
      outcome->error = current_error();
    }
    outcome->is_known.store(true);
  }).detach();

  SourceDeadline deadline{replica};
  const auto is_known = [&] {
    if (replica.context() != nullptr) replica.context()->throw_if_failed();
    return outcome->is_known.load();
  };
  if (!poll_until(deadline, is_known, [&] { deadline.warn(awaited); })) fail_job(replica, deadline.timeout(awaited));
  if (outcome->error) std::rethrow_exception(std::exchange(outcome->error, nullptr));
  return std::move(outcome->result);
}

}  // namespace lockstep::detail
