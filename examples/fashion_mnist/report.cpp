#include "report.hpp"

#include <cinttypes>
#include <cstdio>

#include "common/weights_hash.hpp"

namespace fashion_mnist {

void report(std::span<const Result> results, bool json) {
  const Result& result = results.front();
  common::require_same_hash(results);

  const double accuracy = static_cast<double>(result.score.correct) / static_cast<double>(result.score.total);
  std::printf("test accuracy %.4f (%zu of %zu), %.0f examples/s, weights hash %016" PRIx64 "\n", accuracy,
              result.score.correct, result.score.total, result.examples_per_second, result.weights_hash);
  if (json) {
    std::printf(R"({"accuracy": %.4f, "examples_per_second": %.0f, "weights_hash": "%016)" PRIx64
                R"(", "first_step": %zu, "steps": %zu})"
                "\n",
                accuracy, result.examples_per_second, result.weights_hash, result.first_step, result.steps);
  }
}

}  // namespace fashion_mnist
