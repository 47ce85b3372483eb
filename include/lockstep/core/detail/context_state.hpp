// What lockstep's own code finds in a replica's `Context`.
#pragma once

#include <concepts>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/call_guard.hpp>
#include <lockstep/core/log.hpp>
#include <memory>
#include <vector>

namespace lockstep {

class Context;

namespace detail {

class Background;
class Communicator;
struct ElasticState;
class GroupFactory;
class Health;
struct Listing;
class LocalStepsLink;
class Recorder;
class Residuals;
class SamplerLedger;
struct StepCounter;

using Listings = std::vector<std::weak_ptr<const Listing>>;

/// The parts of a `Context`. Whoever makes it fills them in before the replica runs.
struct ContextState {
  Health* health = nullptr;  ///< Never null. It is shared by the replicas of a worker.
  LogSink sink{};
  Duration progress_timeout{};
  Background* queue = nullptr;                ///< Null where a started call runs at once.
  std::shared_ptr<Recorder> recorder{};       ///< Null in a user's own `Context`.
  std::shared_ptr<StepCounter> steps{};       ///< Null unless this replica counts batches for the status lines.
  ElasticState* elastic = nullptr;            ///< Null unless the job is elastic.
  std::uint64_t hooked_gradients = 0;         ///< How many gradients its autograd hooks have handed on.
  std::uint32_t made_buckets = 0;             ///< Numbers its `GradientBuckets`.
  std::shared_ptr<Residuals> residuals{};     ///< Null until buckets or a `State` need them.
  std::shared_ptr<SamplerLedger> samplers{};  ///< Null in a replica that is alone, and in a user's own `Context`.
  std::shared_ptr<Caller> caller = std::make_shared<Caller>();  ///< Shared with the replica's groups.
  Communicator* communicator = nullptr;  ///< Null under `OneDevice`, and in a user's own `Context`; like the next.
  GroupFactory* groups = nullptr;
  Context* job = nullptr;                    ///< In a group, the same replica's in the whole job.
  std::shared_ptr<const void> preemption{};  ///< Keeps the signal handlers of a `Recovery`.
  Listings listings{};                       ///< Those of the replica's states.
  LocalStepsLink* local_steps = nullptr;     ///< Null unless the replica has a `LocalSteps`.
};

template <class R>
concept HasContext = requires(const R& replica) {
  { replica.context() } -> std::same_as<Context*>;
};

/// Null for a user's own model that has none.
template <class R>
[[nodiscard]] Context* context_of([[maybe_unused]] const R& replica) {
  if constexpr (HasContext<R>) {
    return replica.context();
  } else {
    return nullptr;
  }
}

}  // namespace detail

}  // namespace lockstep
