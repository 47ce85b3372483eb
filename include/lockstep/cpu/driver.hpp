// Driving an operation to its end on the calling thread. All waiting in a collective happens here.
#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/background.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/progress_meter.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/kernels/instruction_sets.hpp>
#include <lockstep/cpu/operation.hpp>
#include <lockstep/cpu/tuning.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Spins, then yields, then sleeps, and throws when the job has failed or the call stands still for too long. It warns
/// of a standstill at the liveness limit, and again each time that its length has doubled.
class Driver {
 public:
  Driver(const Topology& topology, int rank, const Tuning& tuning, const Settings& settings, Health& health,
         const Background& background)
      : topology_{&topology},
        rank_{rank},
        tuning_{&tuning},
        settings_{&settings},
        health_{&health},
        background_{&background} {}

  void finish(Operation& operation) const {
    Progress progress = operation.advance();
    while (progress != Progress::done) {
      if (health_->failed()) {
        if (finishes_anyway(operation)) return;
        health_->raise();
      }
      progress = progress == Progress::moved ? operation.advance() : wait(operation);
    }
  }

  /// Drives `operation` for as long as that takes no look at a clock. If it returns false, `finish` does the rest.
  [[nodiscard]] bool finishes_at_once(Operation& operation) const {
    for (int turn = 0; turn < kSpinsPerClockReading; ++turn) {
      const Progress progress = operation.advance();
      if (progress == Progress::done) return true;
      if (progress == Progress::moved) continue;
      if (tuning_->spin == Duration::zero()) break;
      relax();
    }
    return false;
  }

 private:
  /// A sleeper looks at the job's health this often, so a failure needs no way to wake it.
  static constexpr std::chrono::milliseconds kLongestSleep{20};
  static constexpr auto kTick = 5 * kLongestSleep;
  static constexpr std::chrono::microseconds kSpinAside{20};
  static constexpr int kSpinsPerClockReading = 32;

  /// A stretch of one call in which nothing moves.
  struct Standstill {
    SilenceMeter length;
    ProgressMeter progress;
    Duration next_warning;
  };

  /// A worker may call `exit` the moment its `run` returns, and then looks lost to those that are a step behind.
  /// It has sent all that they need, so they give the end of their own `run` a second to come about.
  bool finishes_anyway(Operation& operation) const {
    const Purpose purpose = operation.call().purpose;
    const bool ends_run = purpose == Purpose::end_of_run || purpose == Purpose::profile;
    if (!ends_run || health_->cause().kind != Failure::Kind::peer_lost) return false;
    for (const TimePoint end = Clock::now() + std::chrono::seconds{1}; Clock::now() < end;) {
      const Progress progress = operation.advance();
      if (progress == Progress::done) return true;
      if (progress == Progress::blocked) operation.sleep(kLongestSleep);
    }
    return false;
  }

  /// Returns once the operation is no longer blocked, or the job has failed.
  Progress wait(Operation& operation) const {
    const bool spins = tuning_->spin != Duration::zero();
    if (background_->is_unattended()) return wait_aside(operation);
    Progress progress = spins ? spin(operation) : Progress::blocked;
    if (progress != Progress::blocked) return progress;
    const TimePoint since = Clock::now();
    for (Duration waited{}; waited < tuning_->yield; waited = Clock::now() - since) {
      if (waited < tuning_->spin) {
        progress = spin(operation);
      } else {
        ::sched_yield();
        progress = operation.advance();
      }
      if (progress != Progress::blocked) return progress;
    }
    return sleep(operation);
  }

  /// The replica's own thread wants the core. A peer that is under way answers before a sleep would even begin.
  Progress wait_aside(Operation& operation) const {
    for (const TimePoint end = Clock::now() + kSpinAside; !operation.is_far() && Clock::now() < end;) {
      if (const Progress progress = spin(operation); progress != Progress::blocked) return progress;
    }
    return sleep(operation);
  }

  static Progress spin(Operation& operation) {
    for (int turn = 0; turn < kSpinsPerClockReading; ++turn) {
      relax();
      if (const Progress progress = operation.advance(); progress != Progress::blocked) return progress;
    }
    return Progress::blocked;
  }

  Progress sleep(Operation& operation) const {
    std::uint64_t pulse = operation.pulse();
    for (Standstill standstill = begin_standstill();;) {
      check(operation, standstill);
      if (health_->failed()) return Progress::blocked;
      operation.sleep(kLongestSleep);
      if (const Progress progress = operation.advance(); progress != Progress::blocked) return progress;
      const std::uint64_t last_pulse = std::exchange(pulse, operation.pulse());
      if (pulse != last_pulse) standstill = begin_standstill();
    }
  }

  [[nodiscard]] Standstill begin_standstill() const {
    const TimePoint now = Clock::now();
    return {.length = SilenceMeter{now},
            .progress = {health_->sections(), settings_->progress_timeout, now},
            .next_warning = settings_->liveness_timeout};
  }

  void check(const Operation& operation, Standstill& standstill) const {
    const TimePoint now = Clock::now();
    const Duration stood_still = standstill.length.tick(now, kTick);
    const auto departure = health_->departure();
    if (departure && departure->calls < operation.call().number) {
      health_->report(left_early(operation.call(), *departure));
    } else if (standstill.progress.runs_out(now, kTick)) {
      health_->report(stalled(operation, standstill.progress));
    } else if (departure && stood_still >= settings_->liveness_timeout) {
      // A worker has finished this very call, so nobody is merely late; and if it was the chief, nobody is watching.
      health_->report({Failure::Kind::peer_lost, text(position(operation.call()), ", which others have finished, but ",
                                                      topology_->replica_name(operation.awaited()),
                                                      " has been silent for ", settings_->liveness_timeout, ".")});
    } else if (stood_still >= standstill.next_warning) {
      warn(operation, standstill.next_warning, standstill.progress);
      standstill.next_warning *= 2;
    }
  }

  [[nodiscard]] std::string position(const Descriptor& call) const {
    return text(topology_->replica_name(rank_), " is at collective #", call.number, ", ", describe(call));
  }

  [[nodiscard]] Failure left_early(const Descriptor& call, Departure departure) const {
    return {Failure::Kind::mismatch,
            text(topology_->worker_name(static_cast<std::size_t>(departure.worker)), " left the job after ",
                 counted(departure.calls, "collective"), ", but ", position(call),
                 ". Every replica must make the same calls; that worker's own output may say why it stopped.")};
  }

  /// The slowest replica, if it has not reached `call`.
  [[nodiscard]] std::optional<int> latecomer(const Descriptor& call) const {
    Laggard laggard = health_->local_laggard();
    laggard.rank += topology_->first_rank(topology_->place(rank_).worker);
    if (laggard.calls >= call.number) laggard = health_->job_laggard();
    return laggard.calls < call.number ? std::optional{laggard.rank} : std::nullopt;
  }

  /// Who waits, in which call, for how long and for whom.
  [[nodiscard]] std::string hold_up(const Operation& operation, Duration waited, std::optional<int> late) const {
    return text(position(operation.call()), ", and has waited for ", waited, ": ",
                late ? text(topology_->replica_name(*late), " has not reached it.")
                     : text("all replicas have reached it, but no data comes from ",
                            topology_->replica_name(operation.awaited()), "."));
  }

  void warn(const Operation& operation, Duration waited, const ProgressMeter& progress) const {
    if (health_->failed() || !health_->claim_warning(operation.call().number, waited)) return;
    write_log(settings_->log, LogLevel::warning,
              text(hold_up(operation, waited, latecomer(operation.call())), " The job goes on waiting, up to ",
                   progress.limit(), " (", progress.setting(), ")."));
  }

  [[nodiscard]] Failure stalled(const Operation& operation, const ProgressMeter& progress) const {
    const std::optional<int> late = latecomer(operation.call());
    return {Failure::Kind::timeout,
            text(hold_up(operation, progress.limit(), late),
                 late ? text(" If it is only slow, raise ", progress.setting(), "; if not, see where it is stuck.")
                      : " Check the network between the workers.")};
  }

  const Topology* topology_;
  int rank_;
  const Tuning* tuning_;
  const Settings* settings_;
  Health* health_;
  const Background* background_;
};

}  // namespace lockstep::detail
