// Timing all that a training step exchanges, the same way for lockstep and MPI.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/contestant.hpp"
#include "common/distance.hpp"

namespace bench {

struct StepTask {
  int steps = 1;
  std::vector<std::size_t> sizes{};  ///< Of the tensors, in floats.

  /// From `STEPS SIZE...`. @throws std::exception
  [[nodiscard]] static StepTask parse(std::span<const std::string> arguments);

  [[nodiscard]] std::size_t total() const;
};

/// One way to do a step.
struct StepVariant {
  std::string mode;    ///< `plain` or `sharded`.
  std::string detail;  ///< What tells it from the others of its mode.
  std::span<float> gradients;
  /// Where the sums of all gradients are after a step that is checked.
  std::span<float> result;
  /// A sharded step that `is_checked` copies each reduced gradient to its weight. Others update nothing.
  std::function<void(bool is_checked)> step;
};

/// Checks one step, and times `steps` more. Rank 0 prints their median as a line of JSON. Collective.
/// @throws std::runtime_error if a result is wrong.
void time_steps(Contestant& contestant, const DistanceProbe& probe, const StepVariant& variant, int steps);

}  // namespace bench
