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

/// Reads all of the candidate, as `LocalSearch::verify` does. @throws first, unless it is of the state and has these
/// `settings`, if any.
inline void verify_candidate(LocalSearch& local, const StateCore& state, const Descriptions& settings) {
  require_same_settings(settings, local.tensors());
  require_match(state, local.tensors(), local.metadata().replicas);
  local.verify();
}

/// Collective: sets the state from the candidate that `local` has on the replica `holder`.
[[nodiscard]] inline Restored restore_candidate(const std::optional<LocalSearch>& local, const StateCore& state,
                                                std::size_t holder) {
  const bool is_holder = state.replica.rank() == holder;
  state.replica.together(Purpose::restore, [&] {
    if (is_holder) identify_weights(state);
  });
  CheckpointMetadata metadata = is_holder ? local->metadata() : CheckpointMetadata{};
  state.replica.broadcast(std::span{&metadata, 1}, holder, Purpose::restore);
  scatter_checkpoint(state, is_holder ? &local->tensors() : nullptr, holder, metadata);
  return {.step = metadata.step, .position = metadata.position};
}

}  // namespace lockstep::detail
