// What a replica's other helpers know of its LocalSteps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/context.hpp>
#include <vector>

namespace lockstep::detail {

struct StateCore;

/// The interface through which data sets, states and the check for pre-emption work with a `LocalSteps`. Each answer
/// but `island` is the same on all replicas.
class LocalStepsLink {
 public:
  LocalStepsLink() = default;
  LocalStepsLink(const LocalStepsLink&) = delete;
  LocalStepsLink& operator=(const LocalStepsLink&) = delete;
  virtual ~LocalStepsLink() = default;

  /// For each rank, the first rank of its island.
  [[nodiscard]] virtual const std::vector<std::size_t>& islands() const noexcept = 0;

  /// That of this replica's island.
  [[nodiscard]] virtual const Context* island() const noexcept = 0;

  /// Whether the latest step has waited for the work on a GPU, as it does when a fragment is due.
  [[nodiscard]] virtual bool has_synchronized() const noexcept = 0;

  /// Whether steps were taken since all replicas last had the same weights.
  [[nodiscard]] virtual bool is_apart() const noexcept = 0;

  /// How many times every fragment has been sent.
  [[nodiscard]] virtual std::uint64_t rounds() const noexcept = 0;

  /// Whether an exchange has brought word of a signal.
  [[nodiscard]] virtual bool is_asked_to_stop() const noexcept = 0;

  /// Adds the digest of a step's global batch to what the next exchange compares.
  virtual void note_batch(std::uint64_t digest) noexcept = 0;

  /// For sharing work by speed: has the next exchange carry this replica's `cost`, unless that is 0, and returns all
  /// replicas' that one has brought since the last call, or none.
  [[nodiscard]] virtual std::vector<std::uint64_t> trade_costs(std::uint64_t cost) = 0;

  /// Collective: as `LocalSteps::finish`.
  virtual void finish() = 0;

  /// Collective, after `finish`: the weights may have been set.
  virtual void restart() = 0;

  /// Collective: `state` has been set from a commit.
  virtual void resume(const StateCore& state) = 0;
};

/// Null without a `LocalSteps`.
[[nodiscard]] inline LocalStepsLink* local_steps_of(const Context* context) noexcept {
  return context != nullptr ? context->local_steps : nullptr;
}

/// Null unless the replicas are taking local steps just now, so that nothing may wait for all of them.
[[nodiscard]] inline LocalStepsLink* local_steps_under_way(const Context* context) noexcept {
  LocalStepsLink* const link = local_steps_of(context);
  return link != nullptr && link->is_apart() ? link : nullptr;
}

/// Collective, before a state is read or set as a whole.
inline void finish_local_steps(const Context* context) {
  if (LocalStepsLink* const link = local_steps_of(context)) link->finish();
}

/// Collective, after a state has been set as a whole.
inline void restart_local_steps(const Context* context) {
  if (LocalStepsLink* const link = local_steps_of(context)) link->restart();
}

}  // namespace lockstep::detail
