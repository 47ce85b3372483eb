// The strategy of the ranks of an MPI communicator. It includes no Asio, JSON or OpenSSL.
#pragma once

#include <mpi.h>

#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/interop/mpi/exchange.hpp>
#include <lockstep/interop/mpi/link.hpp>
#include <lockstep/strategy/local_replicas.hpp>
#include <lockstep/strategy/reported.hpp>

namespace lockstep {

/// `MultiWorkerMirrored` for a program that has MPI: each rank of a communicator is a worker, and MPI carries all that
/// passes between them on the host. lockstep opens no socket. The checks, the order of a sum and the bits are those of
/// `MultiWorkerMirrored` with a host for each worker. `Cuda` still moves GPU memory through NCCL.
///
/// A mismatch, an exception, an early end and a standstill reach every rank as errors. A dead rank is left to MPI,
/// which usually ends the job, and a frozen one is found only at the progress limit; after a `Timeout`, call
/// `MPI_Abort`.
///
/// With `MPI_THREAD_MULTIPLE`, `start` and `GradientBuckets` go on in the background, and a rank may have several
/// replicas. With less, those calls finish before they return, and MPI is called only by the thread that calls
/// lockstep.
template <Device D>
class MpiMirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = typename detail::LocalReplicas<D>::replica_type;

  /// Collective over `communicator`, which it duplicates, so the caller may go on using it or free it. Logs the
  /// start-up line. The options `transport`, `secret`, `bind`, `advertise` and `sockets` have no effect. It may be
  /// destroyed before or after `MPI_Finalize`, but for a trace or a summary of calls outside `run`, before.
  /// @throws ConfigError if MPI is not running, the communicator is null or joins two groups, or an option is not valid
  /// or differs between ranks; Timeout after the join limit; Error if the device is missing or cannot be set up.
  explicit MpiMirrored(MPI_Comm communicator, const Options& options = {}) : parts_{options, communicator} {
    const detail::MpiRoster& roster = parts_->link.roster();
    detail::write_log(
        parts_->settings.log, LogLevel::info,
        detail::text("MpiMirrored: rank ", roster.self, " of ", roster.members.size(), ", ",
                     parts_->replicas.describe_devices(), " of ", parts_->link.topology().size(), " in all",
                     parts_->link.own().takes_threads ? "" : "; no overlap without MPI_THREAD_MULTIPLE"));
  }

  /// As `MultiWorkerMirrored::run`.
  template <class F>
  auto run(F&& function) {
    // For a function that throws on another thread than the last to have called MPI.
    try {
      return parts_->replicas.run(function);
    } catch (...) {
      if (!parts_.in_child()) parts_->link.notices().tell_failure();
      throw;
    }
  }

  /// This rank's only replica, which lives as long as the strategy. @throws ConfigError if there are several.
  [[nodiscard]] replica_type& replica() { return parts_->replicas.lone_replica(); }

 private:
  struct Parts {
    Parts(detail::StatusLines* status, const Options& options, MPI_Comm communicator)
        : settings{detail::resolve_for<D>(options, 1)},
          health{detail::make_health(settings, status, false)},
          link{communicator, settings, health},
          replicas{detail::make_mpi_group(link, settings, health), settings, health,
                   link.roster().members.front().wishes, status} {
      if (!link.own().takes_threads) health.activity(0).background = nullptr;
      link.before_finalize([this] { replicas.drain(); });
    }

    detail::Settings settings;
    detail::Health health;
    detail::MpiLink link;
    detail::LocalReplicas<D> replicas;
  };

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
