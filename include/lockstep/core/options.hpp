// What a user can set on a strategy.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/log.hpp>
#include <optional>

namespace lockstep {

/// How a worker reaches the others.
enum class Transport : std::uint8_t {
  automatic,  ///< Shared memory within a host, TCP between hosts.
  tcp         ///< TCP to every other worker, on the same host too.
};

/// A strategy's options. One that is left out comes from its environment variable, and then from its default.
/// A strategy's constructor throws `ConfigError` for a value outside the stated range.
struct Options {
  /// Replicas in this worker, 1 to 1024. By default `Mirrored` takes one for each device, and the others take one.
  std::optional<int> replicas{};

  /// `LOCKSTEP_TRANSPORT`: `auto` (the default) or `tcp`.
  std::optional<Transport> transport{};

  /// How long the cluster may take to form. `LOCKSTEP_JOIN_TIMEOUT`, 300 s.
  /// Like the next two, it is 1 ms to a year.
  std::optional<std::chrono::duration<double>> join_timeout{};

  /// How long a worker may be silent before it counts as lost. A busy worker is not silent: a background thread
  /// speaks for it. `LOCKSTEP_LIVENESS_TIMEOUT`, 10 s.
  std::optional<std::chrono::duration<double>> liveness_timeout{};

  /// How long a collective may wait with nothing moving. `LOCKSTEP_PROGRESS_TIMEOUT`, 1800 s.
  std::optional<std::chrono::duration<double>> progress_timeout{};

  /// The size of the pieces that large buffers move in: 64 bytes to 1 MiB, the same on all workers. The default
  /// suits the cache and the link. It never changes a result.
  std::optional<std::size_t> segment_bytes{};

  /// Takes the log lines instead of standard error.
  LogSink log{};
};

}  // namespace lockstep
