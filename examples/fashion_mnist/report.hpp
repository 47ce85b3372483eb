// What a process prints at the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fashion_mnist {

/// A count of test examples.
struct Score {
  std::size_t correct = 0;
  std::size_t total = 0;
};

/// What one replica knows after training. The score and the speed are those of all replicas together.
struct Result {
  Score score{};
  double examples_per_second = 0;
  std::uint64_t weights_hash = 0;
  std::size_t first_step = 0;  ///< The step that it resumed from.
  std::size_t steps = 0;       ///< With those before `first_step`.
  bool was_preempted = false;  ///< If so, it has saved at `steps`, and knows nothing else.
};

/// Prints one result for all of this process's replicas to standard output, and with `json` once more as JSON.
/// @throws std::runtime_error if their weights differ.
void report(std::span<const Result> results, bool json);

}  // namespace fashion_mnist
