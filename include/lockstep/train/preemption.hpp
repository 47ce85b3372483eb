// Stopping together when a scheduler asks one worker to.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <mutex>

namespace lockstep {
namespace detail {

/// A handler belongs to the process, so this is the library's only global state.
class PreemptionSignals {
 public:
  static void hold() {
    const std::scoped_lock lock{mutex};
    if (owner.exchange(::getpid()) != ::getpid()) is_signalled.store(false);
    if (holders++ != 0) return;
    is_signalled.store(false);
    struct sigaction action{};
    action.sa_handler = note;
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

  static void note(int signal) {
    if (owner.load() == ::getpid()) return is_signalled.store(true);
    // A forked child has no loop that would ask, and must not become deaf.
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

/// While one of these lives, SIGTERM and SIGUSR1 do not end the process, but ask the job to stop:
///
///     const lockstep::Preemption preemption;
///     ...
///     if (preemption.requested(replica)) {
///       checkpoints.save(step, data.position());
///       checkpoints.wait();
///       return lockstep::Preemption::exit_status;  // for main to return
///     }
///
/// The replicas of a worker may share one, or each have their own. The end of the last puts the earlier handlers back.
class Preemption {
 public:
  /// The status to exit with, by which a script can tell that the job has saved and should be started again. It is
  /// `EX_TEMPFAIL`.
  static constexpr int exit_status = 75;

  /// @name It can be neither copied nor moved.
  /// @{
  Preemption() { detail::PreemptionSignals::hold(); }
  Preemption(const Preemption&) = delete;
  Preemption& operator=(const Preemption&) = delete;
  ~Preemption() { detail::PreemptionSignals::release(); }
  /// @}

  /// Collective: whether any worker has had one of the signals. All replicas get the same answer, and it stays true.
  /// It costs an all-reduce of one byte on the host, and does not wait for a GPU.
  template <Replica R>
  [[nodiscard]] bool requested(R& replica) const {
    return replica.all_reduce(static_cast<std::uint8_t>(detail::PreemptionSignals::was_signalled()), max) != 0;
  }

  /// Whether this process has had one. For a worker that has no replica, and calls `ServerHandle::stop`.
  [[nodiscard]] static bool requested() noexcept { return detail::PreemptionSignals::was_signalled(); }
};

}  // namespace lockstep
