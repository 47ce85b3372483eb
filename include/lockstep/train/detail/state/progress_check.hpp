// Checking that all replicas are at the same step.
#pragma once

#include <array>
#include <cstdint>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/state/place.hpp>

namespace lockstep::detail {

/// Collective. @throws ConfigError, on all replicas, unless they give the same valid step and the same position.
[[nodiscard]] inline Restored require_same_progress(const ErasedReplica& replica, Count step,
                                                    const DataPosition& position, Purpose purpose) {
  const std::array settings{Setting{"step", static_cast<std::int64_t>(step)},
                            Setting{"position.epoch", position.epoch},
                            Setting{"position.global_step", position.global_step},
                            Setting{"position.step", position.step},
                            Setting{"position.examples", position.examples},
                            Setting{"position.round", position.round},
                            Setting{"position.order", position.order},
                            Setting{"position.layout", position.layout}};
  static_assert(sizeof(DataPosition) == 7 * sizeof(std::uint64_t), "every field must be compared");
  require_same(replica, settings, purpose, "steps or data positions",
               "All replicas must give the same step and position.");
  return {.step = step.checked("the step", 0, INT64_MAX), .position = position};  // now it throws on all or none
}

}  // namespace lockstep::detail
