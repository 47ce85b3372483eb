// The strategy of one replica. It includes no kernels or networking.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/strategy/detail/device_replica.hpp>
#include <lockstep/strategy/detail/lone_host.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>

namespace lockstep {
namespace detail {

[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<Worker> make_one_device(const DeviceKind& kind, const Options& options);

}  // namespace detail

/// Runs the training loop on one device, on the calling thread. On `Cpu` its collectives compile to nothing.
template <Device D>
class OneDevice {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = detail::DeviceReplica<D, detail::LoneHost>;

  /// With the default options.
  OneDevice() : OneDevice{Options{}} {}

  /// Logs the start-up line. @throws ConfigError if an option is not valid, or asks for several replicas; Error if the
  /// device is missing or cannot be set up.
  explicit OneDevice(const Options& options) : worker_{detail::make_one_device(detail::kind_of<D>(), options)} {}

  /// Calls `function(replica())`. Returns its result in a `std::vector` of one, or nothing if it has none.
  template <class F>
  auto run(F&& function) {
    return worker_.run(function);
  }

  /// The replica, which lives as long as the strategy.
  [[nodiscard]] replica_type& replica() { return worker_.only_replica(); }

 private:
  detail::TypedWorker<replica_type> worker_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/strategy/impl/one_device.ipp>
#endif
