// The strategy of one replica. It includes no kernels or networking.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/profile/profiler.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/private_memory.hpp>
#include <lockstep/strategy/device_replica.hpp>
#include <lockstep/strategy/reported.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

/// The endpoint of a group of one, where every in-place collective already has its result.
struct LoneEndpoint {
  static constexpr int rank() noexcept { return 0; }
  static constexpr int size() noexcept { return 1; }
  static constexpr int local_rank() noexcept { return 0; }
  static constexpr int local_size() noexcept { return 1; }
  static constexpr void execute(const Request& /*request*/) noexcept {}
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return allocate_private(bytes); }
};

}  // namespace detail

/// Runs the training loop on one device, on the calling thread. On `Cpu` its collectives compile to nothing.
template <Device D>
class OneDevice {
 public:
  /// The model of `Replica` that `run` and `replica` hand out.
  using replica_type = detail::DeviceReplica<D, detail::LoneEndpoint>;

  /// With the default options.
  OneDevice() : OneDevice{Options{}} {}

  /// Logs the start-up line. @throws ConfigError if an option is not valid, or asks for several replicas; Error if the
  /// device is missing or cannot be set up.
  explicit OneDevice(const Options& options) : parts_{options} {
    detail::write_log(parts_->settings.log, LogLevel::info, "OneDevice: " + parts_->fleet.describe());
  }

  /// Calls `function(replica())`. Returns its result in a `std::vector` of one, or nothing if it has none.
  template <class F>
  auto run(F&& function) {
    using Result = std::decay_t<std::invoke_result_t<F&, replica_type&>>;
    if constexpr (std::is_void_v<Result>) {
      run_once([&] { function(replica()); });
    } else {
      std::vector<Result> results;
      run_once([&] { results.push_back(function(replica())); });
      return results;
    }
  }

  /// The replica, which lives as long as the strategy.
  [[nodiscard]] replica_type& replica() {
    parts_->fleet.enter(0);
    if (parts_->is_profiled()) parts_->profiler->enter(0);
    return parts_->replica;
  }

 private:
  [[nodiscard]] static detail::Settings settings_of(const Options& options) {
    detail::Settings settings = detail::resolve_for<D>(options, 1);
    if (settings.replicas != 1) {
      throw ConfigError{detail::text("OneDevice (\"single\") has one replica, but the option ",
                                     options.replicas ? "replicas is " : "devices lists ", settings.replicas,
                                     "; use Mirrored (\"mirror\") for several")};
    }
    return settings;
  }

  void run_once(const auto& task) {
    detail::StatusLines* const status = parts_.status();
    if (status == nullptr && !parts_->is_profiled()) {
      task();  // with no handler, so that a debugger stops where an uncaught exception is thrown
      parts_->end_run();
    } else {
      run_watched(task, status);
    }
  }

  /// An exception does not spend this strategy, so the next run starts afresh.
  [[gnu::cold]] void run_watched(const std::function<void()>& task, detail::StatusLines* status) {
    if (status != nullptr && !parts_->health.failed()) status->run_after(detail::StatusLines::State::failed);
    const auto fail = [&](const std::string& cause) {
      if (parts_.status() != nullptr) status->fail(cause, true);
      if (parts_->is_profiled()) parts_->profiler->salvage(true);
    };
    try {
      task();
      parts_->end_run();
    } catch (const std::exception& error) {
      fail("replica 0 threw " + detail::in_quotes(detail::cause_of(error), 2000));
      throw;
    } catch (...) {
      fail("replica 0 threw something that is not a std::exception");
      throw;
    }
  }

  struct Parts {
    Parts(detail::StatusLines* status, const Options& options)
        : settings{settings_of(options)},
          health{detail::make_health(settings, status, true)},
          profiler{detail::Profiler::make(site(), detail::Wishes::of(settings), status)} {
      if constexpr (detail::BringsItsOwnFleet<D>) fleet.connect(endpoint);
      if (profiler) profiler->start(0, alone());
    }
    Parts(const Parts&) = delete;
    Parts& operator=(const Parts&) = delete;

    /// For a trace or a summary, what was done outside any `run` ends as one.
    ~Parts() {
      if (!profiler) return;
      try {
        if (profiler->is_due()) end_run();
      } catch (const std::exception& error) {
        profiler->give_up(error);
      }
      profiler->finish();
    }

    [[nodiscard]] static detail::Company alone() { return {.execute = &detail::LoneEndpoint::execute}; }
    [[nodiscard]] detail::Site site() { return {&settings, &topology, 0, &health}; }
    [[nodiscard]] bool is_profiled() const noexcept { return profiler && !health.in_child(); }

    void end_run() {
      fleet.end_run(0);
      if (is_profiled()) profiler->collect(0, alone());
    }

    detail::Settings settings;
    detail::Topology topology{{detail::Topology::Worker{}}};
    detail::Health health;
    std::unique_ptr<detail::Profiler> profiler;  // null without a trace or a summary
    detail::LoneEndpoint endpoint;
    detail::FleetOf<D> fleet{site()};
    replica_type replica{endpoint, fleet.device(0), health};
  };

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
