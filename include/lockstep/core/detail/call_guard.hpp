// The check that one thread at a time is in a replica's calls.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep {

class Context;

namespace detail {

/// The thread that is in a call on a replica. Aligned so that two replicas' share no cache line.
struct alignas(128) Caller {
  std::atomic<pthread_t> thread{};        ///< Zero if there is none.
  std::atomic<std::uint64_t> entries{0};  ///< How often one has entered.
};

/// Whether this thread is in a data set's source or map. Replicas get there at different times and unequally often.
inline thread_local bool is_making_batch = false;

/// Marks the calling thread as being in a call on a replica, for as long as it lives. Calls may nest, and the jobs of
/// the replica's `Background` are exempt, since any other call waits for them.
class [[nodiscard]] CallGuard {
 public:
  /// Marks nothing.
  CallGuard() = default;

  /// @throws ConfigError, and fails the job with it, if another thread is in a call. A thread that
  /// `is_making_batch` gets one too, and the job goes on.
  LOCKSTEP_DECL explicit CallGuard(const Context& context);

  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;
  ~CallGuard() {
    if (caller_ != nullptr) caller_->thread.store({}, std::memory_order_release);
  }

 private:
  Caller* caller_ = nullptr;
};

}  // namespace detail
}  // namespace lockstep
