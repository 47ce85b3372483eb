// Stopping together when a scheduler asks one worker to.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/element.hpp>

namespace lockstep {

/// While one of these lives, SIGTERM and SIGUSR1 do not end the process, but ask the job to stop:
///
///     const lockstep::Preemption preemption;
///     ...
///     if (preemption.requested(replica)) {
///       checkpoints.save(step, data.position());
///       checkpoints.wait();
///       return lockstep::Preemption::exit_status;  // for main to return
///     }
///
/// The replicas of a worker may share one, or each have their own. The end of the last puts the earlier handlers back.
class Preemption {
 public:
  /// The status to exit with, by which a script can tell that the job has saved and should be started again. It is
  /// `EX_TEMPFAIL`.
  static constexpr int exit_status = 75;

  /// @name It can be neither copied nor moved.
  /// @{
  LOCKSTEP_DECL Preemption();
  Preemption(const Preemption&) = delete;
  Preemption& operator=(const Preemption&) = delete;
  LOCKSTEP_DECL ~Preemption();
  /// @}

  /// Collective: whether any worker has had one of the signals. All replicas get the same answer, and it stays true.
  /// It costs an all-reduce of one byte on the host, and does not wait for a GPU. Between local steps it costs nothing,
  /// and the answer comes with the next fragments.
  template <Replica R>
  [[nodiscard]] bool requested(R& replica) const {
    if (const detail::LocalStepsLink* const link = detail::local_steps_under_way(detail::context_of(replica)))
      return link->is_asked_to_stop();
    return replica.all_reduce(static_cast<std::uint8_t>(requested()), max) != 0;
  }

  /// Whether this process has had one. For a worker that has no replica, and calls `ServerHandle::stop`.
  [[nodiscard]] LOCKSTEP_DECL static bool requested() noexcept;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/preemption.ipp>
#endif
