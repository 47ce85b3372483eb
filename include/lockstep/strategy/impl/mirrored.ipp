// The bodies of strategy/mirrored.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/cores.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/mirrored.hpp>

namespace lockstep::detail {

struct MirroredParts {
  MirroredParts(StatusLines* status, const Options& options, const DeviceKind& kind)
      : settings{resolve_for(kind, options, options.replicas ? 1 : std::max(kind.available(), 1))},
        health{make_health(settings, status, true)},
        replicas{
            make_thread_group(settings, usable_cores()), settings, health, kind, ProfileOptions::of(settings), status} {
    write_log(settings.log, LogLevel::info, text("Mirrored: ", replicas.describe_devices(), " in this process"));
  }

  Settings settings;
  Health health;
  LocalReplicas replicas;
};

std::unique_ptr<Worker> make_mirrored(const DeviceKind& kind, const Options& options) {
  return std::make_unique<FixedGroupWorker<MirroredParts>>(options, kind);
}

}  // namespace lockstep::detail
