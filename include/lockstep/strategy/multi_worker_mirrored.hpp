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
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lockstep {
namespace detail {

template <Device D>
[[nodiscard]] Settings worker_settings(const Cluster& cluster, const Options& options) {
  refuse_evaluator(cluster);
  return resolve_for<D>(options, 1);
}

/// Says so, for a `ps` task under a strategy that has no use for it.
[[nodiscard]] inline bool is_not_needed(const Cluster& cluster, const Options& options, std::string_view strategy) {
  if (cluster.role() != Role::parameter_server) return false;
  write_log(options.log, LogLevel::info,
            text(strategy, ": ps ", cluster.rank(),
                 " is not needed, since every worker has the whole model. It has nothing to run"));
  return true;
}

/// Makes a `T` that has sockets and a thread, and words what the system refuses it.
template <class T, class... Arguments>
[[nodiscard]] std::unique_ptr<T> with_networking(int worker, Arguments&... arguments) {
  try {
    return std::make_unique<T>(arguments...);
  } catch (const std::system_error& error) {
    throw Error{text("worker ", worker, " cannot start its networking: ", error.what())};
  }
}

/// Null for a cluster of one, which needs no socket and no thread unless an evaluator may call.
[[nodiscard]] inline std::unique_ptr<ControlPlane> start_control_plane(const Roster& roster, const Settings& settings,
                                                                       Health& health) {
  return roster.needs_port() ? with_networking<ControlPlane>(roster.rank, roster, settings, health) : nullptr;
}

struct FormedGroup {
  std::unique_ptr<GroupResources> resources;
  Wishes wishes;  ///< The chief's, which hold for all.
};

[[nodiscard]] inline FormedGroup form_group(ControlPlane* control, const Settings& settings, Health& health) {
  const Wishes own = Wishes::of(settings);
  if (control == nullptr || control->plan().addresses.size() == 1) {
    if (control != nullptr) control->formed(0);
    return {make_thread_group(settings, usable_cores()), own};
  }
  Formation formation{*control, health};
  FormedGroup group{formation.form(),
                    {.trace = formation.chief().wants_trace, .summary = formation.chief().wants_summary}};
  const auto warn_of = [&](std::string variable) {
    write_log(settings.log, LogLevel::warning,
              variable.append(" is set on this worker but not on the chief, which decides, so it has no effect"));
  };
  if (own.trace && !group.wishes.trace) warn_of("LOCKSTEP_TRACE");
  if (own.summary && !group.wishes.summary) warn_of("LOCKSTEP_SUMMARY");
  return group;
}

/// The start-up line, after the strategy's name.
[[nodiscard]] inline std::string describe_job(const Roster& roster, const Topology& topology, const Settings& settings,
                                              const std::string& devices) {
  if (roster.addresses.size() <= 1) return text("a cluster of one worker (", roster.source, "), ", devices);
  const std::size_t hosts = topology.hosts().size();
  const std::size_t neighbours = topology.host_of_worker(static_cast<std::size_t>(roster.rank)).workers.size() - 1;
  std::string transports = neighbours == 0 ? "" : text("shared memory with ", counted(neighbours, "worker"));
  if (hosts > 1) transports += text(neighbours == 0 ? "" : ", ", "TCP to ", counted(hosts - 1, "host"));
  return text("worker ", roster.rank, " of ", roster.addresses.size(), " (from ", roster.source, "), ", devices, " of ",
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
  /// chooses its own number of replicas. A `ps` task only logs that it is not needed, and has no replicas.
  /// @throws ConfigError if an option is not valid, this task is an evaluator, or the chief refuses this worker;
  /// Timeout, naming who is missing, after the join limit; PeerLost if a worker dies meanwhile; Error if this worker's
  /// port is taken, or its device is missing or cannot be set up.
  explicit MultiWorkerMirrored(const Cluster& cluster, const Options& options = {}) {
    if (detail::is_not_needed(cluster, options, "MultiWorkerMirrored")) return;
    detail::Reported<Parts>& parts = parts_.emplace(options, cluster);
    detail::write_log(
        parts->settings.log, LogLevel::info,
        "MultiWorkerMirrored: " + detail::describe_job(detail::roster_of(cluster), parts->replicas.topology(),
                                                       parts->settings, parts->replicas.describe_devices()));
  }

  /// As `Mirrored::run`, for this worker's replicas. All workers call it, and it returns when all have finished.
  /// If a replica of another worker throws first, this throws `ReplicaFailed`, quoting it.
  template <class F>
  auto run(F&& function) {
    using Results = decltype((*parts_)->replicas.run(function));
    return parts_ ? (*parts_)->replicas.run(function) : Results();
  }

  /// This worker's only replica, which lives as long as the strategy. Destroying the strategy tells the other workers
  /// that this one makes no more calls, and waits for them a second at most. A worker that calls `exit` without
  /// that counts as lost. With a trace or a summary, destroying it is a collective call, like the end of `run`.
  /// @throws ConfigError if the worker has several replicas, or this is a `ps` task.
  [[nodiscard]] replica_type& replica() {
    if (!parts_) throw ConfigError{"a ps task has no replica; use run(), or check Cluster::role() first"};
    return (*parts_)->replicas.lone_replica();
  }

 private:
  struct Parts {
    Parts(detail::StatusLines* status, const Options& options, const Cluster& cluster)
        : settings{detail::worker_settings<D>(cluster, options)},
          health{detail::make_health(settings, status, cluster.size() == 1)},
          control{detail::start_control_plane(detail::roster_of(cluster), settings, health)},
          group{detail::form_group(control.get(), settings, health)},
          replicas{std::move(group.resources), settings, health, group.wishes, status} {}

    detail::Settings settings;
    detail::Health health;
    std::unique_ptr<detail::ControlPlane> control;
    detail::FormedGroup group;
    detail::LocalReplicas<D> replicas;
  };

  std::optional<detail::Reported<Parts>> parts_;  // nothing on a ps task
};

}  // namespace lockstep
