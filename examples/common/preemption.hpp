// A scheduler's request to stop, for tasks that have no `Recovery`, and the status that follows one.
#pragma once

#include <cstddef>
#include <cstdio>
#include <lockstep/train/preemption.hpp>
#include <string>

namespace common {

/// From the first call on, SIGTERM and SIGUSR1 only ask the job to stop. That lasts as long as the process, so that a
/// second signal cannot cut the workers' goodbye short.
inline const lockstep::Preemption& preemption() {
  static const lockstep::Preemption listener;
  return listener;
}

/// Starts to listen if there is a folder to save to. Call it once the job has formed: until then there is nothing to
/// save, and a signal should end the process.
inline void watch_for_preemption(const std::string& checkpoint_folder) {
  if (!checkpoint_folder.empty()) preemption();
}

/// Says so, and returns the status to exit with.
[[nodiscard]] inline int report_preemption(const char* program, std::size_t step) {
  std::fprintf(stderr, "%s: asked to stop; saved at step %zu. The same command goes on from there\n", program, step);
  return lockstep::Preemption::exit_status;
}

}  // namespace common
