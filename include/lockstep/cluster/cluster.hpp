// Who is in the job.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/role.hpp>
#include <lockstep/core/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

class Cluster;

namespace detail {

[[nodiscard]] LOCKSTEP_DECL Cluster cluster_of(Roster roster);
[[nodiscard]] inline const Roster& roster_of(const Cluster& cluster) noexcept;

/// For a strategy. @throws ConfigError if this process is an evaluator.
LOCKSTEP_DECL void refuse_evaluator(const Cluster& cluster);

}  // namespace detail

/// The workers of a job, 1 to 4096 processes, and which of them this process is. It is a plain description: making
/// one opens no socket and resolves no name.
class Cluster {
 public:
  /// A cluster of one, which needs no address.
  Cluster() = default;

  /// From each worker's "host:port" or "[IPv6]:port", in rank order, and this worker's place in that list.
  /// `job`, here and below, is what `LOCKSTEP_JOB` is to `from_env`: see `job()`.
  /// @throws ConfigError if an address is malformed or repeated, or `rank` is not in the list.
  LOCKSTEP_DECL Cluster(const std::vector<std::string>& workers, int rank, std::string_view job = {});

  /// From the variables of the innermost launcher, such as `lockstep-run`, torchrun, MPI, `TF_CONFIG` or Slurm;
  /// docs/running.md lists them all. A cluster of one if there is none.
  /// @throws ConfigError if a variable is not valid or is misspelt, if only a part of a launcher's set is there, or if
  /// a process that was started as one of several would train alone, unless `LOCKSTEP_WORLD_SIZE=1` asks for that.
  [[nodiscard]] LOCKSTEP_DECL static Cluster from_env();

  /// From the chief's "host:port" alone, as `LOCKSTEP_CHIEF`, `LOCKSTEP_RANK` and `LOCKSTEP_WORLD_SIZE` describe a
  /// cluster. The other workers pick their own ports.
  /// @throws ConfigError if the address is malformed, or `rank` is not from 0 to `size` - 1.
  [[nodiscard]] LOCKSTEP_DECL static Cluster from_chief(std::string_view chief, int rank, int size,
                                                        std::string_view job = {});

  /// From JSON such as `{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}`.
  /// The chief, if listed, has rank 0 and the workers follow; parameter servers and evaluators are not counted.
  /// Text that lists no cluster, such as `{}`, gives a cluster of one. It may be 1 MiB long and nest 32 deep.
  /// @throws ConfigError that names the mistake.
  [[nodiscard]] LOCKSTEP_DECL static Cluster from_tf_config(std::string_view json, std::string_view job = {});

  /// From the values of the flags `--ps_hosts`, `--worker_hosts`, `--job_name` and `--task_id`. The first two are lists
  /// of "host:port" with commas between; `ps_hosts` may be empty. `job_name` is "worker", "ps" or "evaluator", and
  /// worker 0 is the chief. @throws ConfigError that names the flag.
  [[nodiscard]] LOCKSTEP_DECL static Cluster from_flags(std::string_view ps_hosts, std::string_view worker_hosts,
                                                        std::string_view job_name, int task_id,
                                                        std::string_view job = {});

  /// This process's place among those of its role, from 0. A replica's rank differs once workers hold several.
  [[nodiscard]] int rank() const noexcept { return roster_.rank; }

  /// The number of workers that train.
  [[nodiscard]] int size() const noexcept { return addresses().empty() ? 1 : static_cast<int>(addresses().size()); }

  /// Whether this is worker 0.
  [[nodiscard]] bool is_chief() const noexcept { return role() == Role::worker && rank() == 0; }

  /// What this process is for. Only `TF_CONFIG`, `CLUSTER_SPEC` and `from_flags` can make it anything but a worker.
  [[nodiscard]] Role role() const noexcept { return roster_.role; }

  /// Every worker's address, in rank order. Empty for a cluster of one that was given none. Under a launcher that
  /// lists no addresses only the chief's is whole: the others have port 0, and a host only if the launcher names it.
  [[nodiscard]] const std::vector<Address>& addresses() const noexcept { return roster_.addresses; }

  /// Where the description came from, for a log, such as "TF_CONFIG", "Slurm", "code" or "no cluster variable is set".
  [[nodiscard]] const std::string& source() const noexcept { return roster_.source; }

  /// What tells this run from any other, in at most 255 bytes; empty if nothing does. Workers whose jobs differ do not
  /// join each other.
  [[nodiscard]] const std::string& job() const noexcept { return roster_.job; }

 private:
  friend Cluster detail::cluster_of(detail::Roster roster);
  friend const detail::Roster& detail::roster_of(const Cluster& cluster) noexcept;

  detail::Roster roster_{.source = "code"};
};

inline const detail::Roster& detail::roster_of(const Cluster& cluster) noexcept { return cluster.roster_; }

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cluster/impl/cluster.ipp>
#endif
