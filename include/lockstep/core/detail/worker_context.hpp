// A worker's place in its job.
#pragma once

#include <cstddef>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>

namespace lockstep::detail {

/// What the replicas and devices of one worker share in one group. All that it points to outlives it.
struct WorkerContext {
  const Settings* settings = nullptr;
  const Topology* topology = nullptr;
  std::size_t worker = 0;
  Health* health = nullptr;
};

}  // namespace lockstep::detail
