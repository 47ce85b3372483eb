// What the strategies of several workers do to join a job.
#pragma once

#include <cstddef>
#include <lockstep/base/cores.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/rendezvous.hpp>
#include <lockstep/profile/profiler.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

[[nodiscard]] inline Settings worker_settings(const DeviceKind& kind, const Cluster& cluster, const Options& options) {
  refuse_evaluator(cluster);
  return resolve_for(kind, options, 1);
}

/// A `ps` task under a strategy that has no use for it. It says so, and runs nothing.
class UnusedServer final : public Worker {
 public:
  UnusedServer(const Cluster& cluster, const Options& options, std::string_view strategy) {
    write_log(options.log, LogLevel::info,
              text(strategy, ": ps ", cluster.rank(),
                   " is not needed, since every worker has the whole model. It has nothing to run"));
  }

  [[nodiscard]] std::span<const ReplicaSlot> slots() override { return {}; }
  bool run(Task /*task*/) override { return false; }

  void enter_only_replica() override {
    throw ConfigError{"a ps task has no replica; use run(), or check Cluster::role() first"};
  }
};

/// Makes a `T` that has sockets and a thread, and words what the system refuses it.
template <class T, class... Arguments>
[[nodiscard]] std::unique_ptr<T> with_networking(int worker, Arguments&... arguments) {
  try {
    return std::make_unique<T>(arguments...);
  } catch (const std::system_error& error) {
    throw Error{text("worker ", worker, " cannot start its networking: ", error.what())};
  } catch (const std::bad_alloc&) {
    throw Error{text("worker ", worker, " cannot start its networking: ", kOutOfMemory)};
  }
}

/// Null for a cluster of one, which needs no socket and no thread unless an evaluator may call.
[[nodiscard]] inline std::unique_ptr<ControlPlane> start_control_plane(const Roster& roster, const Settings& settings,
                                                                       Health& health,
                                                                       NetworkThread* network = nullptr) {
  return roster.needs_port() ? with_networking<ControlPlane>(roster.rank, roster, settings, health, network) : nullptr;
}

struct FormedGroup {
  std::unique_ptr<GroupResources> resources;
  ProfileOptions profile;  ///< The chief's, which hold for all.
};

[[nodiscard]] inline FormedGroup form_group(ControlPlane* control, const Settings& settings, Health& health) {
  const ProfileOptions own = ProfileOptions::of(settings);
  if (control == nullptr || control->plan().addresses.size() == 1) {
    if (control != nullptr) control->formed(0);
    return {make_thread_group(settings, usable_cores()), own};
  }
  Rendezvous rendezvous{*control, health};
  FormedGroup group{rendezvous.form(),
                    {.trace = rendezvous.chief().wants_trace, .summary = rendezvous.chief().wants_summary}};
  const auto warn_of = [&](std::string variable) {
    write_log(settings.log, LogLevel::warning,
              variable.append(" is set on this worker but not on the chief, which decides, so it has no effect"));
  };
  if (own.trace && !group.profile.trace) warn_of("LOCKSTEP_TRACE");
  if (own.summary && !group.profile.summary) warn_of("LOCKSTEP_SUMMARY");
  return group;
}

/// The end of the start-up line. `unprotected` is as in `DeviceSet`.
[[nodiscard]] inline std::string describe_security(const Settings& settings, std::string_view unprotected = {}) {
  if (settings.security == SecurityLevel::none) return "; neither authenticated nor encrypted (LOCKSTEP_SECURITY)";
  return text(settings.security == SecurityLevel::encrypt ? "; authenticated, and encrypted where it leaves this host"
                                                          : "; authenticated, but not encrypted (LOCKSTEP_SECURITY)",
              unprotected.empty() ? "" : text("; ", unprotected, " is not protected"));
}

/// The start-up line, after the strategy's name.
[[nodiscard]] inline std::string describe_job(const Roster& roster, const LocalReplicas& replicas,
                                              const Settings& settings) {
  const Topology& topology = replicas.topology();
  const std::string devices = replicas.describe_devices();
  if (roster.addresses.size() <= 1) return text("a cluster of one worker (", roster.source, "), ", devices);
  const std::size_t hosts = topology.hosts().size();
  const std::size_t neighbours = topology.host_of_worker(static_cast<std::size_t>(roster.rank)).workers.size() - 1;
  std::string transports = neighbours == 0 ? "" : text("shared memory with ", counted(neighbours, "worker"));
  if (hosts > 1) transports += text(neighbours == 0 ? "" : ", ", "TCP to ", counted(hosts - 1, "host"));
  return text("worker ", roster.rank, " of ", roster.addresses.size(), " (from ", roster.source, "), ", devices, " of ",
              topology.size(), " in all; ", transports, describe_security(settings, replicas.unprotected_traffic()));
}

}  // namespace lockstep::detail
