// The strategy of several processes, on one host or many.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/group_host.hpp>
#include <lockstep/strategy/detail/device_replica.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>

namespace lockstep {
namespace detail {

[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<Worker> make_multi_worker(const DeviceKind& kind, const Cluster& cluster,
                                                                      const Options& options);

}  // namespace detail

/// Runs the training loop in every process of a cluster, on one or more devices each. Workers on one host use shared
/// memory, and hosts use TCP. Only processes that have the same `secret` can connect, and what leaves a host is
/// encrypted.
template <Device D>
class MultiWorkerMirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = detail::DeviceReplica<D, detail::GroupHost>;

  /// Returns once all workers of `cluster` have got here, in any order, and logs the start-up line. Each worker
  /// chooses its own number of replicas. A `ps` task only logs that it is not needed, and has no replicas.
  /// @throws ConfigError if an option is not valid, this task is an evaluator, or the chief refuses this worker;
  /// Timeout, naming who is missing, after the join limit; PeerLost if a worker dies meanwhile; Error if this worker's
  /// port is taken, or its device is missing or cannot be set up.
  explicit MultiWorkerMirrored(const Cluster& cluster, const Options& options = {})
      : worker_{detail::make_multi_worker(detail::kind_of<D>(), cluster, options)} {}

  /// As `Mirrored::run`, for this worker's replicas. All workers call it, and it returns when all have finished.
  /// If a replica of another worker throws first, this throws `ReplicaFailed`, quoting it.
  template <class F>
  auto run(F&& function) {
    return worker_.run(function);
  }

  /// This worker's only replica, which lives as long as the strategy. Destroying the strategy tells the other workers
  /// that this one makes no more calls, and waits for them a second at most. A worker that calls `exit` without
  /// that counts as lost. With a trace or a summary, destroying it is a collective call, like the end of `run`.
  /// @throws ConfigError if the worker has several replicas, or this is a `ps` task.
  [[nodiscard]] replica_type& replica() { return worker_.only_replica(); }

 private:
  detail::TypedWorker<replica_type> worker_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/strategy/impl/multi_worker_mirrored.ipp>
#endif
