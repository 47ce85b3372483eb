// The parts of a strategy, with status lines from before they are made until after they are gone.
#pragma once

#include <exception>
#include <lockstep/base/fork.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/variable_names.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/profile/status_lines.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// `resolve`, and the device's own checks.
[[nodiscard]] inline Settings resolve_for(const DeviceKind& kind, const Options& options, int default_replicas) {
  Settings settings = resolve(options, default_replicas);
  kind.require(settings);
  return settings;
}

/// A `Health` that tells `status`, if there is one, of the first failure.
[[nodiscard]] inline Health make_health(const Settings& settings, StatusLines* status, bool is_only_worker) {
  if (status == nullptr) return Health{settings.replicas};
  if (is_only_worker) status->note_alone();
  const auto on_failure = [status, is_only_worker](const Failure& failure, bool is_found_here) {
    using enum Failure::Kind;
    // These kinds are what one worker finds of another.
    const bool is_about_itself = failure.kind != mismatch && failure.kind != peer_lost && failure.kind != timeout;
    status->fail(failure.message, is_only_worker || (is_found_here && is_about_itself));
  };
  return Health{settings.replicas, on_failure};
}

/// Holds `Parts{status, options, more...}`, where `status` is null unless asked for. A forked child leaks it all.
template <class Parts>
class StrategyState {
 public:
  template <class... More>
  explicit StrategyState(const Options& options, const More&... more) : whole_{std::in_place, options, more...} {}

  [[nodiscard]] Parts* operator->() noexcept { return &whole_->parts; }
  [[nodiscard]] bool in_child() const noexcept { return whole_.in_child(); }
  /// Null in a forked child too.
  [[nodiscard]] StatusLines* status() noexcept { return whole_.in_child() ? nullptr : whole_->status.get(); }

 private:
  struct Whole {
    template <class... More>
    explicit Whole(const Options& options, const More&... more) : status{open(options)}, parts{make(options, more...)} {
      if (status) status->run_after(StatusLines::State::joining);
    }
    Whole(const Whole&) = delete;
    Whole& operator=(const Whole&) = delete;

    /// Before the parts say goodbye, so that this worker's line comes before those of the workers that it fails.
    ~Whole() {
      if (!status) return;
      if (std::uncaught_exceptions() > exceptions) {
        status->fail("an exception is ending this worker's strategy; the worker's own output may say which", true);
      }
      status->close();
    }

    [[nodiscard]] static std::unique_ptr<StatusLines> open(const Options& options) {
      std::string path = resolve_path(options.status, "LOCKSTEP_STATUS");
      return path.empty() ? nullptr : std::make_unique<StatusLines>(std::move(path), options.log);
    }

    template <class... More>
    [[nodiscard]] Parts make(const Options& options, const More&... more) {
      try {
        for (const std::string& warning : check_variable_names(process_variable_names())) {
          write_log(options.log, LogLevel::warning, warning);
        }
        return Parts{status.get(), options, more...};
      } catch (const std::exception& error) {
        if (status) status->fail(cause_of(error), true);
        throw;
      }
    }

    int exceptions = std::uncaught_exceptions();
    std::unique_ptr<StatusLines> status;
    Parts parts;
  };

  LeakedInChild<Whole> whole_;
};

}  // namespace lockstep::detail
