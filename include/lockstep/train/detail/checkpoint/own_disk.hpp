// One worker's part in restoring a state from any worker's disk.
#pragma once

#include <cstddef>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/checkpoint/restore.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/unlisted_weights.hpp>
#include <lockstep/train/state/place.hpp>
#include <optional>
#include <span>

namespace lockstep::detail {

/// @throws unless the candidate is of the state and has these `settings`, if any.
inline void require_candidate_fits(const LocalSearch& local, const StateCore& state, const Descriptions& settings) {
  require_same_settings(settings, local.tensors());
  require_match(state, local.tensors(), local.metadata().replicas);
}

/// That, and then reads all of the candidate, as `LocalSearch::verify` does.
inline void verify_candidate(LocalSearch& local, const StateCore& state, const Descriptions& settings) {
  require_candidate_fits(local, state, settings);
  local.verify();
}

/// Collective: sets the state from the candidate that `local` has on the replica `holder`, and on any `readers`.
[[nodiscard]] inline Restored restore_candidate(const std::optional<LocalSearch>& local, const StateCore& state,
                                                std::size_t holder, const PartReaders& readers = {}) {
  const bool is_holder = state.replica.rank() == holder;
  const bool reads = is_holder || readers.contains(state.replica.rank());
  state.replica.together(Purpose::restore, [&] {
    if (reads) identify_weights(state);
  });
  CheckpointMetadata metadata = is_holder ? local->metadata() : CheckpointMetadata{};
  state.replica.broadcast(std::span{&metadata, 1}, holder, Purpose::restore);
  scatter_checkpoint(state, reads ? &local->tensors() : nullptr, holder, metadata, readers);
  return {.step = metadata.step, .position = metadata.position};
}

}  // namespace lockstep::detail
