// How far a worker's loops over data have come, for the status lines.
#pragma once

#include <atomic>
#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// Only a worker's first replica counts. Safe to use from any thread.
struct StepCounter {
  /// A batch of `global_size` examples was taken, after `steps_before` others by its source's own count. That matters
  /// only for the first, so that a resumed job goes on from its step.
  void count(std::uint64_t steps_before, std::uint64_t global_size) noexcept {
    steps += examples.fetch_add(global_size) == 0 ? steps_before + 1 : 1;
  }

  std::atomic<std::uint64_t> steps{0};
  std::atomic<std::uint64_t> examples{0};
};

}  // namespace lockstep::detail
