#include "report.hpp"

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>

namespace fashion_mnist {

void report(std::span<const Result> results, bool json) {
  const Result& result = results.front();
  for (std::size_t index = 1; index < results.size(); ++index) {
    if (results[index].weights_hash != result.weights_hash) {
      throw std::runtime_error{"local replicas 0 and " + std::to_string(index) + " ended with different weights"};
    }
  }

  const double accuracy = static_cast<double>(result.score.correct) / static_cast<double>(result.score.total);
  std::printf("test accuracy %.4f (%zu of %zu), %.0f examples/s, weights hash %016" PRIx64 "\n", accuracy,
              result.score.correct, result.score.total, result.examples_per_second, result.weights_hash);
  if (json) {
    std::printf(R"({"accuracy": %.4f, "examples_per_second": %.0f, "weights_hash": "%016)" PRIx64
                R"(", "first_step": %zu, "steps": %zu})"
                "\n",
                accuracy, result.examples_per_second, result.weights_hash, result.first_step, result.steps);
  }
  if (std::fflush(stdout) != 0) throw std::system_error{errno, std::generic_category(), "cannot write the result"};
}

}  // namespace fashion_mnist
