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
///
/// If a whole spin was in vain and yielding helped at once, a peer needed this core. Waits then skip the spin for a
/// while, after which one tries it again.
class Driver {
 public:
  Driver(const Waiter& waiter, const Tuning& tuning, const Background& background)
      : waiter_{waiter}, tuning_{&tuning}, health_{waiter.health}, background_{&background} {}

  void finish(auto& operation) try {
    Progress progress = operation.advance();
    while (progress != Progress::done) {
      if (health_->failed()) {
        if (finishes_anyway(operation)) return;
        health_->raise();
      }
      progress = progress == Progress::moved ? operation.advance() : wait(operation);
    }
  } catch (...) {
    operation.abandon();
    throw;
  }

  /// Drives `operation` for a few turns, without reading the clock. If it returns false, `finish` does the rest.
  [[nodiscard]] bool finishes_at_once(Operation& operation) const {
    for (int turn = 0; turn < kSpinsPerClockReading; ++turn) {
      const Progress progress = operation.advance();
      if (progress == Progress::done) return true;
      if (progress == Progress::moved) continue;
      if (!spins_first()) break;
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
  /// The scheduler may pick the same thread again a few times.
  static constexpr int kYieldsForATurn = 16;
  static constexpr std::chrono::milliseconds kSharedCoreTrial{10};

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
  Progress wait(auto& operation) {
    if (background_->is_unattended()) return wait_in_background(operation);
    Progress progress = spins_first() ? spin(operation) : Progress::blocked;
    if (progress != Progress::blocked) return progress;
    const TimePoint since = Clock::now();
    if (since >= shares_core_until_) shares_core_until_ = {};
    const bool spins = spins_first();
    for (TimePoint now = since; spins && now - since < tuning_->spin; now = Clock::now()) {
      if (progress = spin(operation); progress != Progress::blocked) return progress;
    }
    for (int yields = 1; progress == Progress::blocked; ++yields) {
      ::sched_yield();
      progress = operation.advance();
      if (tuning_->spin == Duration::zero() && progress != Progress::blocked) break;
      const TimePoint now = Clock::now();
      if (spins && progress != Progress::blocked && yields <= kYieldsForATurn) {
        shares_core_until_ = now + kSharedCoreTrial;
      } else if (now - since >= tuning_->yield / 2) {
        shares_core_until_ = {};  // an unrelated thread may be taking whole time slices
      }
      if (progress == Progress::blocked && now - since >= tuning_->yield) return sleep(operation);
    }
    return progress;
  }

  [[nodiscard]] bool spins_first() const noexcept {
    return tuning_->spin != Duration::zero() && shares_core_until_ == TimePoint{};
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
  TimePoint shares_core_until_{};  // zero while it seems to have a core to itself
};

}  // namespace lockstep::detail
