// The strategy of several replicas in one process. It includes no networking.
#pragma once

#include <algorithm>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/cores.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/endpoint.hpp>
#include <lockstep/strategy/local_replicas.hpp>
#include <lockstep/strategy/reported.hpp>

namespace lockstep {

/// Runs the training loop on several devices of this process, with a thread for each.
template <Device D>
class Mirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = typename detail::LocalReplicas<D>::replica_type;

  /// One replica for each device, `D::available()`.
  Mirrored() : Mirrored{Options{}} {}

  /// Logs the start-up line. @throws ConfigError if an option or a variable is not valid; Error if the device is
  /// missing or cannot be set up.
  explicit Mirrored(const Options& options) : parts_{options} {
    detail::write_log(parts_->settings.log, LogLevel::info,
                      detail::text("Mirrored: ", parts_->replicas.describe_devices(), " in this process"));
  }

  /// Calls `function(replica)` for every replica, all at once, so it must be safe to call from several threads.
  /// A lone replica runs on the calling thread. Returns the results in a `std::vector` in rank order, or nothing if
  /// there are none. It may be called again, one call at a time.
  ///
  /// If a replica throws, the others get `ReplicaFailed` from their collectives, and once all have ended the first
  /// exception is rethrown. The strategy is then spent: every later call throws, and a new one can be made.
  ///
  /// A forked child cannot disturb the job. Its collectives throw `ConfigError`, as does `run` if `function` returns
  /// there, and destroying its copy of the strategy does nothing. With several replicas the child has only the thread
  /// that forked, and ends with a warning once that leaves `function`.
  template <class F>
  auto run(F&& function) {
    return parts_->replicas.run(function);
  }

  /// The only replica, which lives as long as the strategy. @throws ConfigError if there are several.
  [[nodiscard]] replica_type& replica() { return parts_->replicas.lone_replica(); }

 private:
  struct Parts {
    Parts(detail::StatusLines* status, const Options& options)
        : settings{detail::resolve_for<D>(options, options.replicas ? 1 : std::max(D::available(), 1))},
          health{detail::make_health(settings, status, true)},
          replicas{detail::make_thread_group(settings, detail::usable_cores()), settings, health,
                   detail::Wishes::of(settings), status} {}

    detail::Settings settings;
    detail::Health health;
    detail::LocalReplicas<D> replicas;
  };

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
