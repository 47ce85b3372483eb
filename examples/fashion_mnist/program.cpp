#include "program.hpp"

#include <optional>

#include "common/main_status.hpp"
#include "common/preemption.hpp"

namespace fashion_mnist {

int run_program(const Program& program, int argc, const char* const* argv, Training training) {
  return common::main_status(program.name, [&] {
    const std::optional<Options> options = parse_options(program, argc, argv);
    if (!options) return 0;
    const std::vector<Result> results = training(*options);
    if (results.empty()) return 0;
    if (results.front().was_preempted) return common::report_preemption(program.name, results.front().steps);
    report(results, options->json);
    return 0;
  });
}

}  // namespace fashion_mnist
