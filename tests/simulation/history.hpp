// What happened in one simulation, as an observer outside the protocol saw it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <optional>
#include <vector>

#include "simulation/agenda.hpp"
#include "simulation/schedule.hpp"

namespace lockstep::simulation {

/// Of one process. What did not happen has the time `kNever`.
struct Life {
  [[nodiscard]] bool is_impostor() const { return intrusion && *intrusion != Intruder::Kind::twin; }
  [[nodiscard]] TimePoint ended() const { return std::min(failed, left); }

  std::size_t rank = 0;
  std::optional<Intruder::Kind> intrusion{};
  TimePoint started = kNever;
  TimePoint welcomed = kNever;   ///< The chief gave it a seat.
  TimePoint joined = kNever;     ///< It got the chief's first `Status`.
  TimePoint confirmed = kNever;  ///< The chief got its first message after the handshake.
  TimePoint formed = kNever;
  TimePoint saw_chief_leave = kNever;
  TimePoint failed = kNever;
  TimePoint left = kNever;
  Failure failure{};
  std::vector<std::uint64_t> rounds{};  ///< A digest of the infos of each.
  bool got_wrong_profile = false;       ///< Of another rank or round.
};

/// A fault that took effect.
struct Strike {
  Fault fault;
  TimePoint at;
};

struct History {
  std::vector<Life> lives;  ///< By process.
  std::vector<Strike> strikes;
};

}  // namespace lockstep::simulation
