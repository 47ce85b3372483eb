// Which schedules to run.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/environment.hpp>
#include <string>

#include "simulation/schedule.hpp"

namespace lockstep::simulation {

struct Seeds {
  std::uint64_t first = 1;
  std::uint64_t last = LOCKSTEP_SIMULATION_SCHEDULES;
};

[[nodiscard]] inline Seeds chosen_seeds() {
  const auto chosen = process_environment("LOCKSTEP_SIMULATION_SEEDS");
  if (!chosen) return {};
  const std::size_t dash = chosen->find('-');
  const std::int64_t first = parse_whole_number(chosen->substr(0, dash)).value_or(-1);
  const std::int64_t last =
      dash == std::string::npos ? first : parse_whole_number(chosen->substr(dash + 1)).value_or(-1);
  const bool is_valid = first >= 0 && last >= first;
  REQUIRE_MESSAGE(is_valid, "LOCKSTEP_SIMULATION_SEEDS must be a seed or a range, such as 17 or 1-50000");
  return {static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(last)};
}

}  // namespace lockstep::simulation
