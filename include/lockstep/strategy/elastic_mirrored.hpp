// The strategy of processes that may come and go.
#pragma once

#include <concepts>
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
#include <optional>

namespace lockstep {

/// How many workers an elastic job may have, from 1 to 256. One that is left out comes from its variable.
struct ElasticOptions {
  /// With fewer, the job waits for more, up to the join limit. The cluster must list as many.
  /// `LOCKSTEP_MIN_WORKERS`, 1.
  std::optional<int> min_workers{};

  /// Any more stand by until one is lost. `LOCKSTEP_MAX_WORKERS`, 256.
  std::optional<int> max_workers{};
};

namespace detail {

[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<Worker> make_elastic(const DeviceKind& kind, const Cluster& cluster,
                                                                 const ElasticOptions& limits, const Options& options);

}  // namespace detail

/// Like `MultiWorkerMirrored`, but the job outlives its workers. When one is lost, the chief too, the others form a new
/// group, and the training function starts again there; with `Commits`, it goes on from the last commit. A worker that
/// is started later joins at a commit. A new group needs a majority of the last, or the half with its chief, so after a
/// cut in the network one side at most goes on.
template <Device D>
class ElasticMirrored {
 public:
  /// The model of `Replica` that `run` hands out.
  using replica_type = detail::DeviceReplica<D, detail::GroupHost>;

  /// Takes this worker's port; `run` looks for the others. The first group is all of `cluster`, up to `max_workers`. To
  /// join a running job, a worker needs a cluster that lists the address of any worker in it.
  /// A `ps` task only logs that it is not needed.
  /// @throws ConfigError if an option is not valid, or this task is an evaluator; Error if this worker's port is
  /// taken, or its device is missing.
  explicit ElasticMirrored(const Cluster& cluster, const ElasticOptions& limits = {}, const Options& options = {})
      : worker_{detail::make_elastic(detail::kind_of<D>(), cluster, limits, options)} {}

  /// As the other strategies are made, with the limits from their variables. It is a template only so that `{}` still
  /// means the limits.
  template <std::same_as<Options> O = Options>
  ElasticMirrored(const Cluster& cluster, const O& options) : ElasticMirrored{cluster, ElasticOptions{}, options} {}

  /// Calls `function(replica)` for this worker's replicas in each group that it is in, until that has returned on all
  /// replicas of one group. Ranks and `size()` differ from call to call, so all that depends on the replica must be
  /// made inside. It logs a start-up line for each group. Returns the results of the last call in a `std::vector`,
  /// which is empty if the job ended while this worker was standing by. It can be called once.
  /// @throws PeerLost if this worker is left without a majority; Timeout if no group forms within the join limit; and
  /// as `MultiWorkerMirrored::run` for any other failure. That ends the job, unless the group has workers who have
  /// joined since the last commit: then it ends only their runs.
  template <class F>
  auto run(F&& function) {
    return worker_.run(function);
  }

 private:
  detail::TypedWorker<replica_type> worker_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/strategy/impl/elastic_mirrored.ipp>
#endif
