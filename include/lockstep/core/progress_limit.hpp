// A scope in which the job may stand still for another time than usual.
#pragma once

#include <chrono>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>

namespace lockstep {

/// Replaces the option `progress_timeout` for the whole job while it lives:
///
///     if (replica.is_chief()) {
///       const lockstep::ProgressLimit limit{replica, 2h};
///       evaluate(model);
///     }
///     replica.barrier();
///
/// It is not collective: one replica may open it, or all. While any are open in the job, the longest of them holds,
/// even if that is shorter than the option. A wait is timed afresh whenever the limit changes. Other workers learn of
/// a change by the heartbeats, within about a second. The liveness limit stays as it is, so a dead worker is still
/// found. On a replica without a `Context` it does nothing.
class ProgressLimit {
 public:
  /// The replica's strategy must outlive this. @throws ConfigError unless `limit` is from 1 ms to a year.
  template <Replica R>
  [[nodiscard]] ProgressLimit(R& replica, std::chrono::duration<double> limit)
      : ProgressLimit{detail::context_of(replica), limit} {}

  /// It belongs to its scope, and can be neither copied nor moved.
  ProgressLimit(const ProgressLimit&) = delete;
  ProgressLimit& operator=(const ProgressLimit&) = delete;

  /// Leaves the job with the longest limit that is still open, or else the option.
  LOCKSTEP_DECL ~ProgressLimit();

 private:
  LOCKSTEP_DECL ProgressLimit(const Context* context, std::chrono::duration<double> limit);

  detail::Health* health_ = nullptr;  // null if it does nothing
  detail::Duration limit_{};
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/progress_limit.ipp>
#endif
