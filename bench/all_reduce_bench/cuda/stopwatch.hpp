// The timing method on a GPU: batches of calls on one stream, between two events.
#pragma once

#include <functional>
#include <lockstep/cuda/detail/runtime.hpp>
#include <vector>

#include "all_reduce_bench/cuda/replica.hpp"
#include "all_reduce_bench/cuda/results.hpp"
#include "common/timing.hpp"

namespace bench {

class Stopwatch {
 public:
  /// Puts one call on `stream()`.
  using Work = std::function<void()>;

  Stopwatch(GpuReplica& replica, const Repetitions& repetitions);

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  /// The median time of each of `works`. They take turns batch by batch, so that a drifting clock rate favours none.
  /// On all replicas one batch has ended before the next begins, so two communicators never overlap. Collective.
  [[nodiscard]] std::vector<CallTime> time_together(const std::vector<Work>& works);

  /// The same on this replica only.
  [[nodiscard]] std::vector<CallTime> time_alone(const std::vector<Work>& works);

 private:
  [[nodiscard]] std::vector<CallTime> time_in_turns(const std::vector<Work>& works, bool together);
  [[nodiscard]] CallTime time_batch(const Work& work);

  GpuReplica* replica_;
  int calls_;
  int warmup_batches_;
  int batches_;
  lockstep::detail::OwnedStream stream_;
  lockstep::detail::OwnedEvent start_;
  lockstep::detail::OwnedEvent end_;
};

}  // namespace bench
