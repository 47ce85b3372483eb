// What --checkpoint and --elastic keep, on any device. Both programs save the same tensors, so each resumes from the
// other.
#pragma once

#include <lockstep/train/recovery.hpp>

#include "options.hpp"
#include "weights.hpp"

namespace fashion_mnist {

/// `Span` is a `std::span` or a `lockstep::DeviceSpan`.
template <class Span>
[[nodiscard]] lockstep::TensorList name_weights(Span weights) {
  lockstep::TensorList tensors;
  for (const auto& [name, shape, offset, count] : named_weights())
    tensors.replicated(name, weights.subspan(offset, count), shape);
  return tensors;
}

template <class Span>
[[nodiscard]] lockstep::TensorList name_tensors(Span weights, Span velocity) {
  return name_weights(weights).replicated("velocity", velocity);
}

/// A checkpoint keeps the flags that define its run, so that another experiment is not resumed by mistake.
[[nodiscard]] inline lockstep::RecoveryOptions recovery_options(const Options& options) {
  return {.folder = options.checkpoint,
          .save_every = options.checkpoint_every,
          .checkpoints = {.settings = {{"--seed", options.seed}, {"--global-batch", options.global_batch}},
                          .allow_other_settings = options.allows_other_settings}};
}

}  // namespace fashion_mnist
