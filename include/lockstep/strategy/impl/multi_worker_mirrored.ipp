// The bodies of strategy/multi_worker_mirrored.hpp.
#pragma once

#include <lockstep/core/log.hpp>
#include <lockstep/strategy/detail/joining.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <utility>

namespace lockstep::detail {

struct MultiWorkerParts {
  MultiWorkerParts(StatusLines* status, const Options& options, const DeviceKind& kind, const Cluster& cluster)
      : settings{with_patient_liveness(worker_settings(kind, cluster, options), options)},
        health{make_health(settings, status, cluster.size() == 1)},
        control{start_control_plane(roster_of(cluster), settings, health)},
        group{form_group(control.get(), settings, health)},
        replicas{std::move(group.resources), settings, health, kind, group.profile, status} {
    write_log(settings.log, LogLevel::info,
              "MultiWorkerMirrored: " + describe_job(roster_of(cluster), replicas, settings));
  }

  Settings settings;
  Health health;
  std::unique_ptr<ControlPlane> control;
  FormedGroup group;
  LocalReplicas replicas;
};

std::unique_ptr<Worker> make_multi_worker(const DeviceKind& kind, const Cluster& cluster, const Options& options) {
  if (cluster.role() == Role::parameter_server) {
    return std::make_unique<UnusedServer>(cluster, options, "MultiWorkerMirrored");
  }
  return std::make_unique<FixedGroupWorker<MultiWorkerParts>>(options, kind, cluster);
}

}  // namespace lockstep::detail
