// The timing method, the same for lockstep and its peers.
//
// A trainer writes fresh gradients before each all-reduce, which pulls the buffer into its own core's cache. A loop
// of bare calls would skip that traffic and favour designs where peers read each other's buffers. So a batch runs
// twice, each time after a barrier: rewrites alone, then a rewrite before every call. The difference is the calls'.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "common/call.hpp"
#include "common/contestant.hpp"

namespace bench {

/// How often to call. What is left out depends on the buffer's size.
struct Repetitions {
  std::optional<int> calls{};          ///< In a batch.
  std::optional<int> batches{};        ///< That count toward the median.
  std::optional<int> large_batches{};  ///< The same above 4 MiB, if it differs.
  std::optional<int> warmup_calls{};   ///< Rounded up to whole batches; two batches by default.

  [[nodiscard]] int warmup_batches(int calls_in_batch) const {
    return (warmup_calls.value_or(2 * calls_in_batch) + calls_in_batch - 1) / calls_in_batch;
  }
};

/// The least time that is reported, in microseconds: a coarse clock may not have moved at all.
inline constexpr double kOneNanosecond = 0.001;

/// `values` must not be empty.
[[nodiscard]] double median(std::vector<double> values);

/// The two runs of a batch, in microseconds a call.
struct Batch {
  double rewrite_us = 0;
  double rewrite_and_call_us = 0;
};

struct Timing {
  double microseconds = 0;
  bool upper_bound = false;  ///< The call was lost in the rewrite's noise, so the rewrite was not subtracted.
};

/// The median difference of `batches`, which must not be empty. If the lower quartile of the differences is not above
/// zero, the subtraction means nothing, and the result is the median of the whole runs, marked as an upper bound.
[[nodiscard]] Timing summarize(std::span<const Batch> batches);

/// The time of one `contestant.make(call, memory)` as this rank sees it. Collective.
[[nodiscard]] Timing time_call(Contestant& contestant, const Call& call, Bytes memory, const Repetitions& repetitions);

}  // namespace bench
