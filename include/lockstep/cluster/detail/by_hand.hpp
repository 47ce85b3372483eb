// A rank, a size and the chief's address, given in LOCKSTEP_ variables or in code.
#pragma once

#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string_view>

namespace lockstep::detail {

/// @throws ConfigError that names those of the three variables that are missing.
inline void require_lockstep_variables(const Variables& variables) {
  variables.require({"LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE", "LOCKSTEP_CHIEF"},
                    "set all three, such as LOCKSTEP_RANK=0 LOCKSTEP_WORLD_SIZE=2 LOCKSTEP_CHIEF=node-a:2222");
}

[[nodiscard]] inline std::optional<Launch> launch_by_hand(const Variables& variables) {
  if (!variables.has_any({"LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE"})) return std::nullopt;
  // One worker needs no chief and has only one rank. This is the way to run alone under any launcher.
  const bool alone = parse_whole_number(variables.get("LOCKSTEP_WORLD_SIZE")) == 1;
  if (alone && !variables.has("LOCKSTEP_RANK")) return Launch{.source = "LOCKSTEP_WORLD_SIZE"};
  if (!alone) require_lockstep_variables(variables);
  Launch launch = read_launch(variables, "LOCKSTEP_WORLD_SIZE", "LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE", "");
  if (!alone) launch.chief = parse_address(variables.get("LOCKSTEP_CHIEF"), "LOCKSTEP_CHIEF");
  return launch;
}

[[nodiscard]] inline Roster roster_from_chief(std::string_view chief, int rank, int size) {
  if (size < 1 || size > static_cast<int>(kMaxWorkers)) {
    throw ConfigError{text("Cluster: the size is ", size, ", but a cluster has 1 to ", kMaxWorkers, " workers")};
  }
  check_rank(rank, size);
  return roster_from_launch(
      {.source = "code", .rank = rank, .size = size, .chief = parse_address(chief, "Cluster: the chief")});
}

}  // namespace lockstep::detail
