// The strategy of the ranks of an MPI communicator. It includes no Asio, JSON or OpenSSL.
#pragma once

#include <mpi.h>

#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/group_host.hpp>
#include <lockstep/interop/detail/mpi/worker.hpp>
#include <lockstep/strategy/detail/device_replica.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>

namespace lockstep {

/// `MultiWorkerMirrored` for a program that has MPI: each rank of a communicator is a worker, and MPI carries their
/// messages on the host. Ranks on one computer read long payloads from each other's staging memory, unless `transport`
/// is `tcp`. lockstep opens no socket. The checks, the order of a sum and the bits are those of `MultiWorkerMirrored`
/// with a host for each worker. `Cuda` still moves GPU memory through NCCL.
///
/// A mismatch, an exception, an early end and a standstill reach every rank as errors. A dead rank is left to MPI,
/// which usually ends the job, and a frozen one is found only at the progress limit; after a `Timeout`, call
/// `MPI_Abort`.
///
/// With `MPI_THREAD_MULTIPLE`, `start` and `GradientBuckets` go on in the background, and a rank may have several
/// replicas. With less, those calls finish before they return, and MPI is called only by the thread that calls
/// lockstep. Below `MPI_THREAD_SERIALIZED`, any but the thread that initialised MPI gets a `ConfigError`.
template <Device D>
class MpiMirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = detail::DeviceReplica<D, detail::GroupHost>;

  /// Collective over `communicator`, which it duplicates, so the caller may go on using it or free it. Logs the
  /// start-up line. The options `secret`, `bind`, `advertise` and `sockets` have no effect. It may be
  /// destroyed before or after `MPI_Finalize`, but for a trace or a summary of calls outside `run`, before.
  /// @throws ConfigError if MPI is not running, the communicator is null or joins two groups, or an option is not valid
  /// or differs between ranks; Timeout after the join limit; Error if the device is missing or cannot be set up.
  explicit MpiMirrored(MPI_Comm communicator, const Options& options = {})
      : worker_{std::make_unique<detail::MpiWorker>(options, detail::kind_of<D>(), communicator)} {}

  /// As `MultiWorkerMirrored::run`.
  template <class F>
  auto run(F&& function) {
    return worker_.run(function);
  }

  /// This rank's only replica, which lives as long as the strategy. @throws ConfigError if there are several.
  [[nodiscard]] replica_type& replica() { return worker_.only_replica(); }

 private:
  detail::TypedWorker<replica_type> worker_;
};

}  // namespace lockstep
