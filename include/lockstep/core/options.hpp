// What a user can set on a strategy.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/log.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// How a worker reaches the others.
enum class Transport : std::uint8_t {
  automatic,  ///< Shared memory within a host, TCP between hosts.
  tcp         ///< TCP to every other worker, on the same host too.
};

/// How a reduction on host memory is carried out. All give the same bits.
enum class Algorithm : std::uint8_t {
  automatic,    ///< Whichever a cost model expects to be quickest, for each call.
  one_shot,     ///< Everyone gets all inputs, and sums for itself. Within a host, only what fits a staging slot.
  two_shot,     ///< Everyone sums a part, and then gets the other parts: a reduce-scatter and an all-gather.
  logarithmic,  ///< Between hosts, those two in `log2(hosts)` rounds each. Up to about 1 MiB; above that, `two_shot`.
  star          ///< Between hosts, the first one sums for all.
};

/// The options that only `Cuda` reads.
struct GpuOptions {
  /// Whether replicas compare their calls on the host: a single call or a new group before it is enqueued, and the rest
  /// in the background. Without that, different calls give wrong numbers or a `Timeout` in place of a `Mismatch`. The
  /// same on all workers. The peer-to-peer kernel always compares.
  bool check_calls = true;

  /// Whether a job of one process uses lockstep's peer-to-peer kernel in place of NCCL, for up to 16 replicas. Where
  /// it cannot, it warns and uses NCCL. Replicas that share a GPU always use that kernel.
  bool peer_to_peer = false;

  /// Called once, on a background thread and with the cause, if the job has failed and NCCL has not let go of the
  /// GPU within the liveness limit. A thread that waits for that GPU may then never wake, so this is the place to end
  /// the process. An exception from it is logged.
  std::function<void(std::string_view)> on_stuck{};
};

/// A strategy's options. One that is left out comes from its environment variable, and then from its default.
/// A strategy's constructor throws `ConfigError` for a value outside the stated range.
struct Options {
  /// Replicas in this worker, 1 to 1024. By default `Mirrored` takes one for each device, and the others take one.
  std::optional<int> replicas{};

  /// For `Cuda`: the ordinal of each replica's GPU, which also sets `replicas`. One may come several times in a job of
  /// one process. By default each replica takes the first visible GPU that no replica of lower rank has.
  std::vector<int> devices{};

  /// `LOCKSTEP_TRANSPORT`: `auto` (the default) or `tcp`.
  std::optional<Transport> transport{};

  /// How long the cluster may take to form. `LOCKSTEP_JOIN_TIMEOUT`, 300 s.
  /// Like the next two, it is 1 ms to a year.
  std::optional<std::chrono::duration<double>> join_timeout{};

  /// How long a worker may be silent before it counts as lost. A busy worker is not silent: a background thread
  /// speaks for it. The job survives any shorter outage of the network, and notices a killed process at once.
  /// `LOCKSTEP_LIVENESS_TIMEOUT`: 60 s, and 10 s under `ElasticMirrored`, which can go on without a worker.
  std::optional<std::chrono::duration<double>> liveness_timeout{};

  /// How long a collective may wait with nothing moving. `LOCKSTEP_PROGRESS_TIMEOUT`, 1800 s.
  std::optional<std::chrono::duration<double>> progress_timeout{};

  /// What all workers of the job share, to prove who they are and to encrypt their links: a long random text of up to
  /// 4096 bytes. If it is left out or empty, `LOCKSTEP_SECRET`; or else the file `LOCKSTEP_SECRET_FILE`; or else the
  /// file `lockstep/secret` in `$XDG_CONFIG_HOME` or `~/.config`, which is made on first use; without a writable
  /// home, in a private temporary folder.
  std::optional<std::string> secret{};

  /// Where this worker listens: "IP", ":port" or "IP:port". `LOCKSTEP_BIND`. By default all interfaces, or loopback if
  /// the whole cluster is there, and the port that the cluster lists for it, or else any.
  std::optional<std::string> bind{};

  /// Where the others dial this worker: "host", ":port" or "host:port". `LOCKSTEP_ADVERTISE`. By default the address
  /// that the cluster lists for it, or else that of its route to the chief. The chief is always dialled as listed.
  std::optional<std::string> advertise{};

  /// The size of the pieces that large buffers move in: 64 bytes to 1 MiB, the same on all workers. The default
  /// suits the cache and the link. On `Cpu` it never changes a result that is not compressed.
  std::optional<std::size_t> segment_bytes{};

  /// Overrides the cost model; the same on all workers. `LOCKSTEP_ALGORITHM`: `auto` (the default), `one_shot`,
  /// `two_shot`, `logarithmic` or `star`.
  std::optional<Algorithm> algorithm{};

  /// TCP connections between two hosts, 1 to 16; the same on all workers. Small calls use only the first.
  /// `LOCKSTEP_SOCKETS`. By default one under a single kernel, and otherwise enough for four from each host.
  std::optional<int> sockets{};

  /// A file for a Chrome trace of all replicas, which the chief replaces at start-up and adds to after each `run`.
  /// The chief's setting holds for the job. `LOCKSTEP_TRACE`; empty for none.
  std::optional<std::string> trace{};

  /// Whether the chief logs, after each `run`, where each replica's time went and who the straggler was. The chief's
  /// setting holds for the job. `LOCKSTEP_SUMMARY`: `1` or `0` (the default).
  std::optional<bool> summary{};

  /// A FIFO or a file to which this worker adds a line of JSON on its state and progress, twice a second.
  /// `LOCKSTEP_STATUS`; empty for none.
  std::optional<std::string> status{};

  /// Takes the log lines instead of standard error.
  LogSink log{};

  /// What only `Cuda` reads.
  GpuOptions gpu{};
};

}  // namespace lockstep
