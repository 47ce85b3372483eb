// Keeping signals away from lockstep's own threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// Signals are for the user's threads.
inline void block_signals() {
  sigset_t all{};
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace lockstep::detail
