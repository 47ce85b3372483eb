// Making the contexts of a worker's replicas.
#pragma once

#include <cstddef>
#include <deque>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/profile/profiler.hpp>
#include <lockstep/profile/status_lines.hpp>
#include <memory>
#include <vector>

namespace lockstep::detail {

/// The `Context` of each local replica, and the profiler that reads their recorders.
struct ReplicaContexts {
  /// `status` and `elastic` may be null. @throws what `Profiler` does.
  ReplicaContexts(const WorkerContext& worker, ProfileOptions profile, StatusLines* status, ElasticState* elastic) {
    std::vector<std::shared_ptr<Recorder>> recorders(static_cast<std::size_t>(worker.settings->replicas));
    for (std::shared_ptr<Recorder>& recorder : recorders) {
      recorder = std::make_shared<Recorder>();
      if (profile.any() || status != nullptr) recorder->turn_on();
      if (status != nullptr) status->watch(recorder);
      of.emplace_back(ContextState{.health = worker.health,
                                   .sink = worker.settings->log,
                                   .progress_timeout = worker.settings->progress_timeout,
                                   .recorder = recorder,
                                   .steps = status != nullptr && of.empty() ? status->steps() : nullptr,
                                   .elastic = elastic});
    }
    if (profile.any()) profiler = std::make_unique<Profiler>(worker, profile, recorders);
  }

  std::deque<Context> of;              ///< By local rank.
  std::unique_ptr<Profiler> profiler;  ///< Null without a trace or a summary.
};

}  // namespace lockstep::detail
