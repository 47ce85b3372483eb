// One replica that has no peers.
#pragma once

#include <exception>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/profile/status_lines.hpp>
#include <lockstep/strategy/detail/lone_host.hpp>
#include <lockstep/strategy/detail/replica_contexts.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// The replica of `OneDevice`, and the device of a parameter-server worker. It logs no start-up line.
class LoneReplica {
 public:
  /// `status` may be null. `settings` are for one replica, and have passed `kind.require`.
  LoneReplica(StatusLines* status, Settings settings, const DeviceKind& kind)
      : settings_{std::move(settings)},
        status_{status},
        health_{make_health(settings_, status, true)},
        contexts_{worker(), ProfileOptions::of(settings_), status, nullptr},
        devices_{kind.make(worker(), 1)},
        slot_{.device = devices_->device(0), .context = &contexts_.of.front()} {
    devices_->connect(ErasedReplica::of(host_), *slot_.context);
    if (contexts_.profiler) contexts_.profiler->start(0, ErasedReplica::of(host_));
  }

  LoneReplica(const LoneReplica&) = delete;
  LoneReplica& operator=(const LoneReplica&) = delete;

  /// For a trace or a summary, what was done outside any `run` ends as one.
  ~LoneReplica() {
    if (contexts_.profiler) contexts_.profiler->finish([this] { end_run(); });
  }

  [[nodiscard]] const ReplicaSlot& slot() const noexcept { return slot_; }
  [[nodiscard]] std::string describe_device() const { return devices_->describe(); }

  /// The calling thread is about to drive the replica.
  void enter() {
    devices_->enter(0);
    if (is_profiled()) contexts_.profiler->enter(0);
  }

  /// An exception does not spend this replica, so the next run starts afresh.
  void run(FunctionRef<void()> task) {
    const auto whole = [&] {
      enter();
      task();
      if (!health_.in_child()) slot_.context->throw_if_failed();
      end_run();
    };
    // With no handler, a debugger stops where an uncaught exception is thrown.
    if (!has_status() && !is_profiled()) return whole();

    if (has_status() && !health_.failed()) status_->run_after(StatusLines::State::failed);
    try {
      whole();
    } catch (...) {
      if (has_status()) status_->fail("replica 0 " + what_was_thrown(), true);
      if (is_profiled()) contexts_.profiler->write_partial(true);
      throw;
    }
  }

 private:
  [[nodiscard]] WorkerContext worker() { return {&settings_, &topology_, 0, &health_}; }
  [[nodiscard]] bool has_status() const noexcept { return status_ != nullptr && !health_.in_child(); }
  [[nodiscard]] bool is_profiled() const noexcept { return contexts_.profiler && !health_.in_child(); }

  void end_run() {
    devices_->end_run(0);
    if (is_profiled()) contexts_.profiler->collect(0, ErasedReplica::of(host_));
  }

  Settings settings_;
  StatusLines* status_;
  Topology topology_{{Topology::Worker{}}};
  Health health_;
  ReplicaContexts contexts_;
  LoneHost host_;
  std::unique_ptr<DeviceSet> devices_;
  ReplicaSlot slot_;
};

}  // namespace lockstep::detail
