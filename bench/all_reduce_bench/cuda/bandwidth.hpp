// Timing what moves memory within one GPU: a copy, and lockstep's kernels.
#pragma once

#include <cstddef>
#include <lockstep/core/device_span.hpp>

#include "all_reduce_bench/cuda/results.hpp"
#include "all_reduce_bench/cuda/stopwatch.hpp"

namespace bench {

/// The kernels work on a multiple of this, so that each tensor and shard is aligned as an allocation is.
inline constexpr std::size_t kKernelUnitBytes = std::size_t{16} << 10U;

/// Microseconds to copy all of `from` to `to`.
[[nodiscard]] double time_copy(Stopwatch& stopwatch, lockstep::DeviceSpan<std::byte> from, std::byte* to);

/// Overwrites `buffer`, which holds `kKernelUnitBytes` or more, and as much at `spare`. It allocates and frees, so no
/// collective may be in flight.
[[nodiscard]] KernelResults time_kernels(Stopwatch& stopwatch, lockstep::DeviceSpan<std::byte> buffer,
                                         std::byte* spare);

}  // namespace bench
