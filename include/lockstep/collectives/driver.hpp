// Driving an operation to its end on the calling thread. All waiting in a collective happens here.
#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// The waiting loop of a collective. It spins, then yields, then sleeps, and throws when the job has failed or the call
/// stalls for too long. It warns of a stall after 10 s at most, and again each time that its length has doubled.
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

  /// Drives `operation` for a few turns, without reading the clock. If it returns false, `finish` does the rest.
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
  static constexpr std::chrono::microseconds kBackgroundSpin{20};
  static constexpr int kSpinsPerClockReading = 32;

  /// A worker may call `exit` the moment its `run` returns, and then looks lost to those that are a step behind.
  /// It has sent all that they need, so they give the end of their own `run` a second to come about.
  bool finishes_anyway(Operation& operation) const {
    const Purpose purpose = operation.call().purpose;
    const bool ends_run =
        purpose == Purpose::end_of_run || purpose == Purpose::profile || purpose == Purpose::compare_samplers;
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
    if (background_->is_unattended()) return wait_in_background(operation);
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

  /// On the background thread, while the replica's own wants the core. A peer that is under way answers before a sleep
  /// would even begin.
  Progress wait_in_background(Operation& operation) const {
    for (const TimePoint end = Clock::now() + kBackgroundSpin; !operation.is_inter_host() && Clock::now() < end;) {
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
    std::uint64_t count = operation.progress_counter();
    ProgressDeadline deadline{Clock::now(), health_->timeout_overrides(), settings_->progress_timeout,
                              settings_->first_stall_warning()};
    for (;;) {
      check(operation, deadline);
      if (health_->failed()) return Progress::blocked;
      operation.sleep(kLongestSleep);
      if (const Progress progress = operation.advance(); progress != Progress::blocked) return progress;
      const std::uint64_t last_count = std::exchange(count, operation.progress_counter());
      if (count != last_count) deadline.restart(Clock::now());
    }
  }

  void check(const Operation& operation, ProgressDeadline& deadline) const {
    const Deadline::Status status = deadline.tick(Clock::now(), kTick);
    const auto departure = health_->departure();
    // After an outage, TCP may wait as long again before it retransmits.
    const Duration patience = settings_->liveness_timeout * (operation.is_inter_host() ? 2 : 1);
    if (departure && departure->calls < operation.call().number) {
      health_->report(left_early(operation.call(), *departure));
    } else if (status == Deadline::Status::expired) {
      health_->report(stalled(operation, deadline));
    } else if (departure && deadline.waited() >= patience) {
      // A worker has finished this very call, so nobody is merely late; and if it was the chief, nobody is watching.
      health_->report({Failure::Kind::peer_lost,
                       text(position(operation.call()), ", which others have finished, but ",
                            topology_->replica_name(operation.awaited()), " has been silent for ", patience, ".")});
    } else if (status == Deadline::Status::warn) {
      warn(operation, deadline);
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
  [[nodiscard]] std::optional<int> straggler(const Descriptor& call) const {
    SlowestReplica slowest = health_->slowest_local_replica();
    slowest.rank += topology_->first_rank(topology_->place(rank_).worker);
    if (slowest.calls >= call.number) slowest = health_->slowest_replica();
    return slowest.calls < call.number ? std::optional{slowest.rank} : std::nullopt;
  }

  /// Who waits, in which call, for how long and for whom.
  [[nodiscard]] std::string describe_wait(const Operation& operation, Duration waited, std::optional<int> late) const {
    return text(position(operation.call()), ", and has waited for ", waited, ": ",
                late ? text(topology_->replica_name(*late), " has not reached it.")
                     : text("all replicas have reached it, but no data comes from ",
                            topology_->replica_name(operation.awaited()), "."));
  }

  void warn(const Operation& operation, const ProgressDeadline& deadline) const {
    const Duration waited = deadline.warned_at();
    if (health_->failed() || !health_->claim_warning(operation.call().number, waited)) return;
    write_log(settings_->log, LogLevel::warning,
              text(describe_wait(operation, waited, straggler(operation.call())), " The job goes on waiting, up to ",
                   deadline.limit(), " (", deadline.setting(), ")."));
  }

  [[nodiscard]] Failure stalled(const Operation& operation, const ProgressDeadline& deadline) const {
    const std::optional<int> late = straggler(operation.call());
    return {Failure::Kind::timeout,
            text(describe_wait(operation, deadline.limit(), late),
                 late ? text(" If it is only slow, raise ", deadline.setting(), "; if not, see where it is stuck.")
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
