// What one replica does: measure every collective, type, operation and size that was asked for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <vector>

#include "common/call.hpp"
#include "common/measurement.hpp"
#include "common/reduction.hpp"
#include "common/timing.hpp"

namespace bench {

using CpuReplica = lockstep::AnyReplica<lockstep::Cpu>;

enum class Memory : std::uint8_t {
  allocated,  ///< From `lockstep::allocate`.
  own         ///< A `std::vector`, as a trainer that keeps its own buffers has.
};

struct Sweep {
  std::vector<Collective> collectives{kAllReduce};  ///< One that does not reduce gets only the first reduction.
  std::vector<Reduction> reductions{};
  std::vector<std::size_t> sizes{};  ///< In bytes; each is rounded as in `Call::of`. Not empty.
  Memory memory = Memory::allocated;
  Repetitions repetitions{};
  int checks = 1;

  /// The rows, in the table's order.
  [[nodiscard]] std::vector<Call> calls(int ranks) const;
};

/// @throws std::runtime_error if `replicas` buffers of `bytes` exceed the machine's memory.
void require_room(std::size_t bytes, int replicas);

/// Returns all measurements, and hands each to `on_measured` as it is made. Collective.
/// @throws std::runtime_error if the local replicas' buffers exceed the machine's memory.
[[nodiscard]] std::vector<Measurement> run_sweep(CpuReplica& replica, const Sweep& sweep,
                                                 const std::function<void(const Measurement&)>& on_measured);

}  // namespace bench
