// Which schedules to run.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/numbers.hpp>
#include <string>

#include "simulation/dice.hpp"

namespace lockstep::simulation {

struct Seeds {
  std::uint64_t first = 1;
  std::uint64_t last = 0;

  /// Where to write the trace: nowhere, unless there is only one.
  [[nodiscard]] std::ostream* trace() const { return first == last ? &std::cout : nullptr; }
};

/// A test whose schedules are long runs only one `part` of the build's number.
[[nodiscard]] inline Seeds chosen_seeds(std::uint64_t part = 1) {
  const auto chosen = process_environment("LOCKSTEP_SIMULATION_SEEDS");
  if (!chosen) return {.last = LOCKSTEP_SIMULATION_SCHEDULES / part};
  const std::size_t dash = chosen->find('-');
  const std::int64_t first = parse_whole_number(chosen->substr(0, dash)).value_or(-1);
  const std::int64_t last =
      dash == std::string::npos ? first : parse_whole_number(chosen->substr(dash + 1)).value_or(-1);
  const bool is_valid = first >= 0 && last >= first;
  REQUIRE_MESSAGE(is_valid, "LOCKSTEP_SIMULATION_SEEDS must be a seed or a range, such as 17 or 1-50000");
  return {static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(last)};
}

}  // namespace lockstep::simulation
