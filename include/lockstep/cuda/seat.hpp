// One GPU replica's place in its job: how it reaches the others on the host, waits, and fails.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/fleet.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/progress_meter.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Runs a request that reduces nothing on the replica's endpoint.
using HostCalls = std::function<void(const Request&)>;

class Seat {
 public:
  Seat(const Site& site, int local_rank, HostCalls host)
      : site_{site}, local_rank_{local_rank}, host_{std::move(host)} {}

  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  [[nodiscard]] int rank() const { return site_.topology->first_rank(site_.worker) + local_rank_; }
  [[nodiscard]] int size() const noexcept { return site_.topology->size(); }
  [[nodiscard]] std::string name() const { return site_.topology->replica_name(rank()); }
  [[nodiscard]] const Site& site() const noexcept { return site_; }
  [[nodiscard]] const Settings& settings() const noexcept { return *site_.settings; }
  [[nodiscard]] const Topology& topology() const noexcept { return *site_.topology; }
  [[nodiscard]] Health& health() const noexcept { return *site_.health; }

  void on_host(const Request& request) const { host_(request); }

  /// Collective: every replica's `own`, in rank order.
  template <class T>
  [[nodiscard]] std::vector<T> gather(const T& own, Purpose purpose) const {
    std::vector<T> all(static_cast<std::size_t>(size()), own);
    Request request = request_on(std::span{all}, Collective::all_gather);
    request.purpose = purpose;
    on_host(request);
    return all;
  }

  /// Collective.
  template <class T>
  void broadcast(std::span<T> values, int root, Purpose purpose) const {
    Request request = request_on(values, Collective::broadcast, sum, root);
    request.purpose = purpose;
    on_host(request);
  }

  void warn(const std::string& message) const { write_log(settings().log, LogLevel::warning, message); }

  void raise_if_failed() const {
    if (!health().failed()) return;
    health().listen();  // this thread may be the only one that can pass on what the watchdog has found
    health().raise();
  }

  /// Fails the job, and throws its first cause.
  [[noreturn]] void fail(Failure::Kind kind, std::string message) const {
    health().report({kind, std::move(message)});
    health().raise();
  }

  /// Runs a step that the other replicas count on, so that an exception from it fails the job.
  void or_fail(const auto& step) const {
    try {
      step();
    } catch (const std::exception& error) {
      fail(Failure::Kind::system, text(name(), ": ", cause_of(error)));
    } catch (...) {
      fail(Failure::Kind::system, text(name(), " threw something that is not a std::exception"));
    }
  }

  /// Polls `is_done` for `limit` at most, and returns whether it held. Throws if the job fails, even if it did hold:
  /// an aborted collective looks finished.
  [[nodiscard]] bool wait_until(Duration limit, const auto& is_done) const {
    return poll(is_done, [limit](TimePoint /*now*/, Duration waited) { return waited >= limit; });
  }

  /// The same for the job's progress limit, which may change meanwhile. Returns the meter if that ran out.
  [[nodiscard]] std::optional<ProgressMeter> stalls_before(const auto& is_done) const {
    ProgressMeter progress{health().sections(), settings().progress_timeout, Clock::now()};
    const auto runs_out = [&](TimePoint now, Duration /*waited*/) { return progress.runs_out(now, kLongestTick); };
    return poll(is_done, runs_out) ? std::nullopt : std::optional{progress};
  }

 private:
  static constexpr std::chrono::milliseconds kYieldFor{4};
  static constexpr std::chrono::milliseconds kLongestSleep{2};
  static constexpr std::chrono::milliseconds kLongestTick{100};
  /// A sleeper is late by this fraction of its wait at most.
  static constexpr int kOvershoot = 256;

  [[nodiscard]] bool poll(const auto& is_done, const auto& gives_up) const {
    SilenceMeter meter{Clock::now()};
    for (;;) {
      const bool done = is_done();
      health().listen();
      raise_if_failed();
      if (done) return true;
      const TimePoint now = Clock::now();
      const Duration waited = meter.tick(now, kLongestTick);
      if (gives_up(now, waited)) return false;
      if (waited < kYieldFor) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Duration>(waited / kOvershoot, kLongestSleep));
      }
    }
  }

  Site site_;
  int local_rank_;
  HostCalls host_;
};

}  // namespace lockstep::detail
