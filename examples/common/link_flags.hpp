// The flags for slow links.
#pragma once

#include <cstddef>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/local_steps_options.hpp>
#include <string>

#include "common/flags.hpp"

namespace common {

struct LocalStepsFlags {
  std::size_t every = 0;  ///< With 0, all replicas are synchronous.
  std::size_t sparsity = 1;
  double rate = static_cast<double>(lockstep::LocalStepsOptions{}.learning_rate);
  double momentum = static_cast<double>(lockstep::LocalStepsOptions{}.momentum);
};

void add_wire_flag(Flags& flags, lockstep::Wire& wire, const std::string& help);

/// Adds `--local-steps`, `--sparsity`, `--outer-rate` and `--outer-momentum`.
void add_local_steps_flags(Flags& flags, LocalStepsFlags& local);

/// After parsing: local steps have a default of their own.
[[nodiscard]] inline lockstep::Wire chosen_wire(const Flags& flags, lockstep::Wire wire, const LocalStepsFlags& local) {
  return local.every == 0 || flags.was_given("--wire") ? wire : lockstep::LocalStepsOptions{}.wire;
}

}  // namespace common
