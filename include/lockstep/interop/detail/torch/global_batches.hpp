// How a `TorchSampler` learns that its batches meet a `TorchSyncBatchNorm`.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>

namespace lockstep::detail {

/// How often this thread has trained on the statistics of a global batch.
inline thread_local std::uint64_t global_batches_normalised = 0;

}  // namespace lockstep::detail
