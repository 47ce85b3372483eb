// The bodies of strategy/one_device.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/strategy/detail/lone_replica.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/one_device.hpp>

namespace lockstep::detail {

class OneDeviceWorker final : public Worker {
 public:
  OneDeviceWorker(const DeviceKind& kind, const Options& options) : parts_{options, kind} {
    write_log(options.log, LogLevel::info, "OneDevice: " + parts_->replica.describe_device());
  }

  [[nodiscard]] std::span<const ReplicaSlot> slots() override { return {&parts_->replica.slot(), 1}; }

  bool run(Task task) override {
    parts_->replica.run([&] { task(0); });
    return true;
  }

  void enter_only_replica() override { parts_->replica.enter(); }

 private:
  struct Parts {
    Parts(StatusLines* status, const Options& options, const DeviceKind& kind)
        : replica{status, settings_of(kind, options), kind} {}

    LoneReplica replica;
  };

  [[nodiscard]] static Settings settings_of(const DeviceKind& kind, const Options& options) {
    Settings settings = resolve_for(kind, options, 1);
    if (settings.replicas != 1) {
      throw ConfigError{text("OneDevice (\"single\") has one replica, but the option ",
                             options.replicas ? "replicas is " : "devices lists ", settings.replicas,
                             "; use Mirrored (\"mirror\") for several")};
    }
    return settings;
  }

  StrategyState<Parts> parts_;
};

std::unique_ptr<Worker> make_one_device(const DeviceKind& kind, const Options& options) {
  return std::make_unique<OneDeviceWorker>(kind, options);
}

}  // namespace lockstep::detail
