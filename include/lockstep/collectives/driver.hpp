// Driving an operation to its end on the calling thread. All waiting in a collective happens here.
#pragma once

#include <sched.h>

#include <chrono>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/call_watch.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <utility>

namespace lockstep::detail {

/// The waiting loop of an `Operation` or a `MessageExchange`. It spins, then yields, then sleeps under a `CallWatch`,
/// and throws when the job has failed.
class Driver {
 public:
  Driver(const Waiter& waiter, const Tuning& tuning, const Background& background)
      : waiter_{waiter}, tuning_{&tuning}, health_{waiter.health}, background_{&background} {}

  void finish(auto& operation) const {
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
  bool finishes_anyway(auto& operation) const {
    const Purpose purpose = operation.purpose();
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
  Progress wait(auto& operation) const {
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
  Progress wait_in_background(auto& operation) const {
    for (const TimePoint end = Clock::now() + kBackgroundSpin; !operation.is_inter_host() && Clock::now() < end;) {
      if (const Progress progress = spin(operation); progress != Progress::blocked) return progress;
    }
    return sleep(operation);
  }

  static Progress spin(auto& operation) {
    for (int turn = 0; turn < kSpinsPerClockReading; ++turn) {
      relax();
      if (const Progress progress = operation.advance(); progress != Progress::blocked) return progress;
    }
    return Progress::blocked;
  }

  template <class Call>
  Progress sleep(Call& operation) const {
    std::uint64_t count = operation.progress_counter();
    CallWatch<Call> watch{waiter_, operation};
    for (;;) {
      watch.check(kTick);
      if (health_->failed()) return Progress::blocked;
      operation.sleep(kLongestSleep);
      if (const Progress progress = operation.advance(); progress != Progress::blocked) return progress;
      const std::uint64_t last_count = std::exchange(count, operation.progress_counter());
      if (count != last_count) watch.restart();
    }
  }

  Waiter waiter_;
  const Tuning* tuning_;
  Health* health_;
  const Background* background_;
};

}  // namespace lockstep::detail
