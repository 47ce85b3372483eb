// What `main` does on any device.
#pragma once

#include <vector>

#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist {

/// Returns a result for each replica of this process, or none if the flags asked for no training.
using Training = std::vector<Result> (*)(const Options&);

/// Reads the flags, trains and reports. Returns the exit status: 75 if it was pre-empted, 2 for a bad flag, and 1 for
/// any other failure.
[[nodiscard]] int run_program(const Program& program, int argc, const char* const* argv, Training training);

}  // namespace fashion_mnist
