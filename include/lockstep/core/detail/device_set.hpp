// A worker's devices, as a strategy sees them.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

struct Settings;
struct WorkerContext;

/// The devices of one worker, with their type erased, so that a strategy's code is compiled once for all of them.
class DeviceSet {
 public:
  DeviceSet() = default;
  DeviceSet(const DeviceSet&) = delete;
  DeviceSet& operator=(const DeviceSet&) = delete;
  virtual ~DeviceSet() = default;

  /// A model of `Device`, of the type that this set was made for.
  [[nodiscard]] virtual void* device(std::size_t local_rank) = 0;

  /// For the start-up line.
  [[nodiscard]] virtual std::string describe() const = 0;

  /// For the start-up line: traffic of the devices' own that lockstep cannot protect. Empty if there is none.
  [[nodiscard]] virtual std::string_view unprotected_traffic() const noexcept { return {}; }

  /// Whether every replica must call `connect` once, all at the same time.
  [[nodiscard]] virtual bool needs_connecting() const noexcept { return false; }

  /// Collective. `host` runs calls on host memory that reduce nothing, and outlives the set, as `context` does.
  virtual void connect(const ErasedReplica& /*host*/, Context& /*context*/) {}

  /// Collective over a new group from `split`, as `connect` is over the job. Returns the device that the replica has
  /// there. `local_rank` is its own in the job, and `group` and `host` are the group's.
  [[nodiscard]] virtual void* join_group(std::size_t local_rank, const WorkerContext& /*group*/,
                                         const ErasedReplica& /*host*/, Context& /*context*/) {
    return device(local_rank);
  }

  /// The calling thread is about to drive this replica.
  virtual void enter(std::size_t /*local_rank*/) {}

  /// Collective: the function of a `run` has returned, and what it enqueued must end.
  virtual void end_run(std::size_t /*local_rank*/) {}

  /// This worker is about to leave, so what it has enqueued must end, or the job fail. The destructor does it too.
  virtual void drain() {}
};

/// A model of `Device` as a value.
struct DeviceKind {
  int (*available)();

  /// Throws for settings that cannot work, before this worker waits for any other.
  void (*require)(const Settings& settings);

  std::unique_ptr<DeviceSet> (*make)(const WorkerContext& worker, int replicas);
};

/// @throws ConfigError if the option `devices` is set. `describe` is that of the device.
LOCKSTEP_DECL void refuse_gpu_list(const Settings& settings, std::string (*describe)(int count));

/// The set for a device that is made from its local rank, and needs no setting up.
template <class D>
class PlainDeviceSet final : public DeviceSet {
 public:
  explicit PlainDeviceSet(int replicas)
      : count_{replicas}, devices_{std::make_unique<std::optional<D>[]>(static_cast<std::size_t>(replicas))} {
    for (int local_rank = 0; local_rank < replicas; ++local_rank) {
      devices_[static_cast<std::size_t>(local_rank)].emplace(local_rank);
    }
  }

  [[nodiscard]] void* device(std::size_t local_rank) override { return &*devices_[local_rank]; }
  [[nodiscard]] std::string describe() const override { return D::describe(count_); }

 private:
  int count_;
  std::unique_ptr<std::optional<D>[]> devices_;  // a device need not be movable
};

template <Device D>
[[nodiscard]] constexpr DeviceKind kind_of() {
  if constexpr (BringsItsOwnDeviceSet<D>) {
    return OwnDeviceSet<D>::kind;
  } else {
    return {.available = [] { return D::available(); },
            .require =
                [](const Settings& settings) {
                  refuse_gpu_list(settings, [](int count) -> std::string { return D::describe(count); });
                },
            .make = [](const WorkerContext& /*worker*/, int replicas) -> std::unique_ptr<DeviceSet> {
              return std::make_unique<PlainDeviceSet<D>>(replicas);
            }};
  }
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/device_set.ipp>
#endif
