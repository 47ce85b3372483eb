// The bodies of train/preemption.hpp.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <lockstep/train/preemption.hpp>
#include <mutex>

namespace lockstep {

namespace detail {

/// The signal handlers behind `Preemption`, with a count of their users. A handler belongs to the process, so this is
/// the library's only global state.
class PreemptionSignals {
 public:
  static void acquire() {
    const std::scoped_lock lock{mutex};
    if (owner.exchange(::getpid()) != ::getpid()) is_signalled.store(false);
    if (holders++ != 0) return;
    is_signalled.store(false);
    struct sigaction action{};
    action.sa_handler = handle;
    action.sa_flags = SA_RESTART;
    for (std::size_t index = 0; index < kSignals.size(); ++index)
      ::sigaction(kSignals[index], &action, &earlier[index]);
  }

  static void release() noexcept {
    const std::scoped_lock lock{mutex};
    if (--holders != 0) return;
    for (std::size_t index = 0; index < kSignals.size(); ++index)
      ::sigaction(kSignals[index], &earlier[index], nullptr);
  }

  [[nodiscard]] static bool was_signalled() noexcept { return is_signalled.load(); }

 private:
  static constexpr std::array<int, 2> kSignals{SIGTERM, SIGUSR1};

  static void handle(int signal) {
    if (owner.load() == ::getpid()) return is_signalled.store(true);
    // A forked child never calls `requested`, so it gets the earlier handler back.
    ::sigaction(signal, &earlier[signal == kSignals[0] ? 0 : 1], nullptr);
    static_cast<void>(::raise(signal));
  }

  static inline std::mutex mutex;
  static inline int holders = 0;
  static inline std::array<struct sigaction, kSignals.size()> earlier{};
  static inline std::atomic<pid_t> owner{0};
  static inline std::atomic<bool> is_signalled{false};
};

}  // namespace detail

Preemption::Preemption() { detail::PreemptionSignals::acquire(); }
Preemption::~Preemption() { detail::PreemptionSignals::release(); }
bool Preemption::requested() noexcept { return detail::PreemptionSignals::was_signalled(); }

}  // namespace lockstep
