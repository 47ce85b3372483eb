// What a `DeviceLossScaler` keeps in its device's memory. Kernels can include this.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep {

/// The state of a `DeviceLossScaler`, for the trainer's kernels to read.
struct LossScaleStatus {
  double scale = 1;                 ///< What to multiply the next loss by.
  double finite_steps = 0;          ///< Since the scale changed.
  double judged_scale = 1;          ///< What the loss of the step that was judged last was multiplied by.
  std::uint32_t apply = 1;          ///< 0 if the update of that step is to be skipped, on all replicas.
  std::uint32_t is_culprit = 0;     ///< 1 from an `inspect` that finds a fault until that step is judged.
  std::uint64_t skipped_steps = 0;  ///< Since the scaler was made.
  std::uint64_t own_faults = 0;     ///< In how many of those this replica's inspected values were not finite.
};

}  // namespace lockstep
