// What a replica's thread shares with those that poll, watch and abort its GPU.
#pragma once

#include <lockstep/cuda/detail/abort_delay.hpp>
#include <lockstep/cuda/detail/abort_signal.hpp>
#include <lockstep/cuda/detail/graph_set.hpp>
#include <lockstep/cuda/detail/in_flight.hpp>

namespace lockstep::detail {

/// The state of one replica's GPU that other threads use. They may be detached, so they share its ownership.
struct WatchedGpu {
  InFlight in_flight;
  GraphSet graphs;
  AbortSignal abort_signal;
  AbortDelay abort_delay;
};

}  // namespace lockstep::detail
