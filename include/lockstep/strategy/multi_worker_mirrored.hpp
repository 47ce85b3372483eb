// The strategy of several processes, on one host or many.
#pragma once

#include <cstddef>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/cores.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/endpoint.hpp>
#include <lockstep/net/control_plane.hpp>
#include <lockstep/net/formation.hpp>
#include <lockstep/strategy/local_replicas.hpp>
#include <lockstep/strategy/reported.hpp>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace lockstep {
namespace detail {

/// Null for a cluster of one, which needs no socket and no thread.
[[nodiscard]] inline std::unique_ptr<ControlPlane> start_control_plane(const Cluster& cluster, const Settings& settings,
                                                                       Health& health) {
  if (cluster.size() == 1) return nullptr;
  try {
    return std::make_unique<ControlPlane>(cluster, settings, health);
  } catch (const std::system_error& error) {
    throw Error{text("worker ", cluster.rank(), " cannot start its networking: ", error.what())};
  }
}

/// A round before those of the formation, in which all workers learn what the chief wants recorded. They say it in
/// words, in a profile's one field of free text.
[[nodiscard, gnu::cold]] inline Wishes agree_on_wishes(ControlPlane& control, const Settings& settings) {
  const Wishes own = Wishes::of(settings);
  Profile offer;
  offer.trouble.append(own.trace ? "trace " : "").append(own.summary ? "summary" : "");
  const std::string words = control.exchange(offer).front().trouble;
  const Wishes chiefs{.trace = words.starts_with("trace"), .summary = words.ends_with("summary")};
  const auto warn_of = [&](std::string variable) {
    write_log(settings.log, LogLevel::warning,
              variable.append(" is set on this worker but not on the chief, which decides, so it has no effect"));
  };
  if (own.trace && !chiefs.trace) warn_of("LOCKSTEP_TRACE");
  if (own.summary && !chiefs.summary) warn_of("LOCKSTEP_SUMMARY");
  return chiefs;
}

/// The start-up line, after the strategy's name.
[[nodiscard]] inline std::string describe_job(const Cluster& cluster, const Topology& topology,
                                              const Settings& settings, const std::string& devices) {
  if (cluster.size() == 1) return text("a cluster of one worker (", cluster.source(), "), ", devices);
  const std::size_t hosts = topology.hosts().size();
  const std::size_t neighbours = topology.host_of_worker(static_cast<std::size_t>(cluster.rank())).workers.size() - 1;
  std::string transports = neighbours == 0 ? "" : text("shared memory with ", counted(neighbours, "worker"));
  if (hosts > 1) transports += text(neighbours == 0 ? "" : ", ", "TCP to ", counted(hosts - 1, "host"));
  return text("worker ", cluster.rank(), " of ", cluster.size(), " (from ", cluster.source(), "), ", devices, " of ",
              topology.size(), " in all; ", transports, settings.secret.empty() ? "" : "; authenticated");
}

}  // namespace detail

/// Runs the training loop in every process of a cluster, on one or more devices each. Workers on one host use shared
/// memory, and hosts use TCP. That traffic is not encrypted, and only with the option `secret` is it checked who
/// connects.
template <Device D>
class MultiWorkerMirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = typename detail::LocalReplicas<D>::replica_type;

  /// Returns once all workers of `cluster` have got here, in any order, and logs the start-up line. Each worker
  /// chooses its own number of replicas.
  /// @throws ConfigError if an option is not valid, this task is not one that trains, or the chief refuses this worker;
  /// Timeout, naming who is missing, after the join limit; PeerLost if a worker dies meanwhile; Error if this worker's
  /// port is taken, or its device is missing or cannot be set up.
  explicit MultiWorkerMirrored(const Cluster& cluster, const Options& options = {}) : parts_{options, cluster} {
    detail::write_log(
        parts_->settings.log, LogLevel::info,
        "MultiWorkerMirrored: " + detail::describe_job(cluster, parts_->replicas.topology(), parts_->settings,
                                                       parts_->replicas.describe_devices()));
  }

  /// As `Mirrored::run`, for this worker's replicas. All workers call it, and it returns when all have finished.
  /// If a replica of another worker throws first, this throws `ReplicaFailed`, quoting it.
  template <class F>
  auto run(F&& function) {
    return parts_->replicas.run(function);
  }

  /// This worker's only replica, which lives as long as the strategy. Destroying the strategy tells the other workers
  /// that this one makes no more calls, and waits for them a second at most. A worker that calls `exit` without
  /// that counts as lost. With a trace or a summary, destroying it is a collective call, like the end of `run`.
  /// @throws ConfigError if the worker has several replicas.
  [[nodiscard]] replica_type& replica() { return parts_->replicas.lone_replica(); }

 private:
  [[nodiscard]] static detail::Settings settings_of(const Cluster& cluster, const Options& options) {
    detail::require_training_role(cluster);
    return detail::resolve_for<D>(options, 1);
  }

  struct Parts {
    Parts(detail::StatusLines* status, const Options& options, const Cluster& cluster)
        : settings{settings_of(cluster, options)},
          health{detail::make_health(settings, status, cluster.size() == 1)},
          control{detail::start_control_plane(cluster, settings, health)},
          wishes{control ? detail::agree_on_wishes(*control, settings) : detail::Wishes::of(settings)},
          replicas{control ? detail::Formation{*control, health}.form()
                           : detail::make_thread_group(settings, detail::usable_cores()),
                   settings, health, wishes, status} {}

    detail::Settings settings;
    detail::Health health;
    std::unique_ptr<detail::ControlPlane> control;
    detail::Wishes wishes;
    detail::LocalReplicas<D> replicas;
  };

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
