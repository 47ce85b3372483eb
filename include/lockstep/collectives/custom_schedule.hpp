// A call that brings its own exchanges.
#pragma once

#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/topology.hpp>

namespace lockstep::detail {

/// The interface of a replacement for the `Schedule`. It keeps that one's rule: a call opens with an exchange in which
/// all hear from all.
class CustomSchedule {
 public:
  CustomSchedule() = default;
  CustomSchedule(const CustomSchedule&) = delete;
  CustomSchedule& operator=(const CustomSchedule&) = delete;
  virtual ~CustomSchedule() = default;

  /// Returns whether it takes the call over.
  virtual bool start(const Topology& topology, const Tuning& tuning, int rank) = 0;
  /// As in `Schedule`.
  [[nodiscard]] virtual const Exchange* next() = 0;
};

}  // namespace lockstep::detail
