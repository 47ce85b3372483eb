// The training loop, compiled once for all strategies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <string>
#include <vector>

#include "options.hpp"
#include "tokens.hpp"

namespace gpt {

/// The replica of any strategy, so that the trainer is no template.
using Replica = lockstep::AnyReplica<lockstep::Cpu>;

/// What one replica knows after training.
struct Result {
  std::size_t first_step = 0;  ///< The step that it resumed from.
  std::size_t steps = 0;       ///< With those before `first_step`.
  bool was_preempted = false;  ///< If so, it has saved at `steps`, and knows nothing else.
  double validation_loss = 0;
  double tokens_per_second = 0;  ///< Of all replicas together.
  std::uint64_t weights_hash = 0;
  std::size_t optimiser_bytes = 0;  ///< On this replica.
  std::string sample{};             ///< Only on the chief.
};

/// Trains a model and validates it. Every replica calls this, with the same windows and options.
[[nodiscard]] Result train(Replica& replica, const Windows& windows, const Options& options);

/// The flags that define a run, less those that show in the tensors' shapes. A checkpoint keeps them.
[[nodiscard]] std::vector<lockstep::Setting> settings_of(const Options& options);

}  // namespace gpt
