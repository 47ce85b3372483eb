// The strategy of several replicas in one process. It includes no networking.
#pragma once

#include <lockstep/base/config.hpp>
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

[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<Worker> make_mirrored(const DeviceKind& kind, const Options& options);

}  // namespace detail

/// Runs the training loop on several devices of this process, with a thread for each.
template <Device D>
class Mirrored {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = detail::DeviceReplica<D, detail::GroupHost>;

  /// One replica for each device, `D::available()`.
  Mirrored() : Mirrored{Options{}} {}

  /// Logs the start-up line. @throws ConfigError if an option or a variable is not valid; Error if the device is
  /// missing or cannot be set up.
  explicit Mirrored(const Options& options) : worker_{detail::make_mirrored(detail::kind_of<D>(), options)} {}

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
    return worker_.run(function);
  }

  /// The only replica, which lives as long as the strategy. @throws ConfigError if there are several.
  [[nodiscard]] replica_type& replica() { return worker_.only_replica(); }

 private:
  detail::TypedWorker<replica_type> worker_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/strategy/impl/mirrored.ipp>
#endif
