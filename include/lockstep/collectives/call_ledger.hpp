// How many calls a replica has entered in each of its groups.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/detail/wait_graph.hpp>
#include <vector>

namespace lockstep::detail {

/// A replica's counters in one group. Only the thread that is in a call there writes them.
struct CallCounters {
  const Topology* group = nullptr;
  const Background* queue = nullptr;
  std::uint64_t collectives = 0;
  std::vector<std::uint64_t> sends{};  ///< By the peer's rank, like the next. Empty until the first message.
  std::vector<std::uint64_t> receives{};

  [[nodiscard]] Wait::Entered entered() const {
    Wait::Entered all{.group = group->id(), .collectives = collectives};
    for (std::size_t peer = 0; peer < sends.size(); ++peer) {
      if (sends[peer] + receives[peer] == 0) continue;
      all.pairs.push_back({group->job_rank(static_cast<int>(peer)), sends[peer], receives[peer]});
    }
    return all;
  }
};

/// A replica's counters in all its groups.
struct CallLedger {
  std::vector<const CallCounters*> groups;

  /// For the thread that is blocked in `own`: the groups in which the replica can enter nothing until that call ends.
  /// A started call holds up its own group. One that the replica's thread waits for also holds up every idle one.
  [[nodiscard]] std::vector<Wait::Entered> held_up_by(const CallCounters& own) const {
    std::vector<Wait::Entered> all{own.entered()};
    if (own.queue->is_in_job() && !own.queue->is_awaited()) return all;
    for (const CallCounters* const other : groups) {
      if (other != &own && other->queue->is_idle()) all.push_back(other->entered());
    }
    return all;
  }
};

}  // namespace lockstep::detail
