// A call that brings its own exchanges.
#pragma once

#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/exchange.hpp>
#include <lockstep/cpu/tuning.hpp>

namespace lockstep::detail {

/// Stands in for the `Schedule`, and keeps its rule: a call opens with an exchange in which all hear from all.
class Script {
 public:
  Script() = default;
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  virtual ~Script() = default;

  /// Returns whether it takes the call over.
  virtual bool start(const Topology& topology, const Tuning& tuning, int rank) = 0;
  /// As in `Schedule`.
  [[nodiscard]] virtual const Exchange* next() = 0;
};

}  // namespace lockstep::detail
