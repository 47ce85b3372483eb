// One GPU replica's place in one group: how it reaches the others on the host, waits, and fails.
#pragma once

#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A view of the job, or of a group in it, from one GPU replica: its worker, its calls on the host, and waits that a
/// failure ends.
class GpuReplicaContext {
 public:
  GpuReplicaContext(const WorkerContext& worker, const ErasedReplica& host, Context& context)
      : worker_{worker}, host_{host}, context_{&context} {}

  [[nodiscard]] int local_rank() const noexcept { return static_cast<int>(host_.local_rank()); }
  [[nodiscard]] int rank() const noexcept { return static_cast<int>(host_.rank()); }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(host_.size()); }
  [[nodiscard]] int local_size() const { return topology().workers()[worker_.worker].replicas; }
  [[nodiscard]] bool is_local(int rank) const { return topology().place(rank).worker == worker_.worker; }
  [[nodiscard]] std::string name() const { return worker_.topology->replica_name(rank()); }
  [[nodiscard]] const WorkerContext& worker() const noexcept { return worker_; }
  [[nodiscard]] const Settings& settings() const noexcept { return *worker_.settings; }
  [[nodiscard]] const Topology& topology() const noexcept { return *worker_.topology; }
  [[nodiscard]] Health& health() const noexcept { return *worker_.health; }
  [[nodiscard]] Context& context() const noexcept { return *context_; }

  /// For collectives on host memory that reduce nothing.
  [[nodiscard]] const ErasedReplica& host() const noexcept { return host_; }

  /// How many of those it has begun.
  [[nodiscard]] std::uint64_t host_calls() const noexcept { return size() == 1 ? 0 : context_->communicator->calls(); }

  void warn(const std::string& message) const { write_log(settings().log, LogLevel::warning, message); }

  void raise_if_failed() const {
    if (!health().failed()) return;
    health().listen();  // this thread may be the only one that can pass on what the watchdog has found
    health().raise();
  }

  /// Fails the job, and throws its first cause.
  [[noreturn]] void fail(Failure::Kind kind, std::string message) const {
    health().report({kind, std::move(message)});
    health().raise();
  }

  /// Runs a step that the other replicas count on, so that an exception from it fails the job.
  void or_fail(const auto& step) const {
    try {
      step();
    } catch (const Error& error) {
      fail(Failure::Kind::system, text(name(), ": ", cause_of(error)));
    } catch (...) {
      fail(Failure::Kind::system, text(name(), " ", what_was_thrown()));
    }
  }

  /// `poll_until`, which throws if the job fails. It does so even if `is_done` held, and asks that first: an aborted
  /// collective looks finished.
  [[nodiscard]] bool wait_until(auto& deadline, const auto& is_done, const auto& on_warning) const {
    const auto is_done_and_sound = [&] {
      const bool done = is_done();
      health().listen();
      raise_if_failed();
      return done;
    };
    return poll_until(deadline, is_done_and_sound, on_warning);
  }

  /// The same for `limit` at most, with no warning.
  [[nodiscard]] bool wait_until(Duration limit, const auto& is_done) const {
    Deadline deadline{Clock::now(), limit};
    return wait_until(deadline, is_done, [] {});
  }

  /// The same for the job's progress limit, which may change meanwhile. Returns the deadline if that expired.
  [[nodiscard]] std::optional<ProgressDeadline> stalls_before(const auto& is_done) const {
    ProgressDeadline deadline{Clock::now(), health().timeout_overrides(), settings().progress_timeout};
    return wait_until(deadline, is_done, [] {}) ? std::nullopt : std::optional{deadline};
  }

 private:
  WorkerContext worker_;
  ErasedReplica host_;
  Context* context_;
};

}  // namespace lockstep::detail
