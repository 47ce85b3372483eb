// The training loop, compiled once for all strategies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "common/strategies.hpp"
#include "options.hpp"
#include "tokens.hpp"

namespace gpt {

using common::Replica;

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

}  // namespace gpt
