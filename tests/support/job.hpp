// Running one function on a whole job, in any layout.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <string>
#include <utility>
#include <vector>

#include "support/network.hpp"
#include "support/process.hpp"

namespace lockstep {
class Cluster;
}

namespace lockstep::test {

using CpuReplica = AnyReplica<Cpu>;
using Body = std::function<std::string(CpuReplica&)>;

/// For a test of the link between two workers, which a star would not open.
inline constexpr Algorithm kUsesAllLinks = Algorithm::two_shot;

/// A sink that drops the start-up line.
void ignore_log(LogLevel level, std::string_view line);

/// One worker of a job. A worker with `Transport::tcp` is a host of its own, and the others share one.
struct Worker {
  int replicas = 1;
  Transport transport = Transport::automatic;
};

struct Layout {
  /// "single", "mirror" or "multi".
  std::string strategy;
  std::vector<Worker> workers;

  [[nodiscard]] static Layout threads(int replicas) { return {"mirror", {{replicas}}}; }
  [[nodiscard]] static Layout processes(std::size_t count, Transport transport = Transport::automatic);
  [[nodiscard]] static Layout tcp(std::size_t count) { return processes(count, Transport::tcp); }
  /// Threads, processes and hosts at once, with unequal workers, and one host's ranks on both sides of another's.
  [[nodiscard]] static Layout mixed() { return {"multi", {{2}, {1, Transport::tcp}, {1}}}; }

  /// Such as "multi 2 1/tcp 1".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::size_t replicas() const;
};

/// Runs `body` in this process as worker `rank` of `addresses`. Returns its replicas' results, a line each,
/// or the exception of `run`.
[[nodiscard]] std::string run_worker(const std::vector<std::string>& addresses, std::size_t rank,
                                     const Options& options, const Body& body);

/// Like `run_worker`, and calls `then` after `run` has ended in any way, while the strategy is still alive.
[[nodiscard]] std::string run_worker_then(const std::vector<std::string>& addresses, std::size_t rank,
                                          const Options& options, const Body& body,
                                          const std::function<void(const std::string&)>& then);

/// Like `run_worker` for a worker of one replica, through `strategy.replica()` and with no `run`.
[[nodiscard]] std::string use_lone_replica(const std::vector<std::string>& addresses, std::size_t rank,
                                           const Options& options, const Body& body);

/// Runs `body` in this process as a worker of an elastic job. With `is_listed`, the cluster is `addresses`; otherwise
/// it has as many workers, but names only the first of them, and the others pick their own ports.
[[nodiscard]] std::string run_elastic(const std::vector<std::string>& addresses, std::size_t rank, bool is_listed,
                                      std::pair<int, int> least_and_most, const Options& options, const Body& body,
                                      const std::function<void()>& before_run = {});

/// Runs `body` in this process as that task, under `MultiWorkerMirrored` or `ElasticMirrored`.
[[nodiscard]] std::string run_in(const Cluster& cluster, bool is_elastic, const Options& options, const Body& body);

/// Runs `body` in this process under the strategy called `name`. Returns the replicas' results, a line each.
[[nodiscard]] std::string run_named(const std::string& name, const Options& options, const Body& body);

/// A job that has been started, with a process for each worker.
class Job {
 public:
  using Program = std::function<std::string(const std::vector<std::string>& addresses, std::size_t rank)>;

  Job(std::size_t workers, const Program& program);
  Job(const Layout& layout, const Body& body, const Options& options = {});

  [[nodiscard]] std::size_t workers() const noexcept { return workers_.size(); }
  [[nodiscard]] Process& worker(std::size_t index) { return workers_[index]; }
  /// "worker 1 (127.0.0.1:4000)", as messages have it.
  [[nodiscard]] std::string worker_name(std::size_t index) const;

  /// Waits for the end. Returns a line for each replica with its result, or one for each worker with its exception.
  [[nodiscard]] std::vector<std::string> finish();

 private:
  Ports ports_;
  std::deque<Process> workers_;
};

/// A line for each.
[[nodiscard]] std::string joined(const std::vector<std::string>& results);
[[nodiscard]] std::vector<std::string> lines_of(const std::string& text);

}  // namespace lockstep::test
