// Who is in the job.
#pragma once

#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/by_hand.hpp>
#include <lockstep/cluster/classic_flags.hpp>
#include <lockstep/cluster/files.hpp>
#include <lockstep/cluster/role.hpp>
#include <lockstep/cluster/roster.hpp>
#include <lockstep/cluster/sources.hpp>
#include <lockstep/cluster/tf_config.hpp>
#include <lockstep/cluster/variables.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

class Cluster;

namespace detail {

/// `Cluster::from_env` as a pure function.
[[nodiscard]] inline Cluster cluster_from(const Environment& environment, const Files& files = machine_files);

[[nodiscard]] inline const Roster& roster_of(const Cluster& cluster) noexcept;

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
  Cluster(const std::vector<std::string>& workers, int rank, std::string_view job = {})
      : Cluster{named(detail::roster_from_list(workers, rank), job)} {}

  /// From the innermost launcher, which is the first of these that has set its variables: `LOCKSTEP_RANK` with
  /// `LOCKSTEP_WORLD_SIZE` and `LOCKSTEP_CHIEF`, torchrun, Open MPI, MPICH, `TF_CONFIG`, `CLUSTER_SPEC`, `RANK` with
  /// `WORLD_SIZE`, Slurm, SageMaker. A cluster of one if there is none.
  /// @throws ConfigError if a variable is not valid, or only a part of a launcher's set is there.
  [[nodiscard]] static Cluster from_env() { return detail::cluster_from(detail::process_environment); }

  /// From the chief's "host:port" alone, as `LOCKSTEP_CHIEF`, `LOCKSTEP_RANK` and `LOCKSTEP_WORLD_SIZE` describe a
  /// cluster. The other workers pick their own ports.
  /// @throws ConfigError if the address is malformed, or `rank` is not from 0 to `size` - 1.
  [[nodiscard]] static Cluster from_chief(std::string_view chief, int rank, int size, std::string_view job = {}) {
    return named(detail::roster_from_chief(chief, rank, size), job);
  }

  /// From JSON such as `{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}`.
  /// The chief, if listed, has rank 0 and the workers follow; parameter servers and evaluators are not counted.
  /// Blank text or `{}` gives a cluster of one. The text may be 1 MiB long and nest 32 deep.
  /// @throws ConfigError that names the mistake.
  [[nodiscard]] static Cluster from_tf_config(std::string_view json, std::string_view job = {}) {
    return named(detail::roster_from_tf_config(json, "TF_CONFIG"), job);
  }

  /// From the values of the flags `--ps_hosts`, `--worker_hosts`, `--job_name` and `--task_id`. The first two are lists
  /// of "host:port" with commas between; `ps_hosts` may be empty. `job_name` is "worker", "ps" or "evaluator", and
  /// worker 0 is the chief. @throws ConfigError that names the flag.
  [[nodiscard]] static Cluster from_flags(std::string_view ps_hosts, std::string_view worker_hosts,
                                          std::string_view job_name, int task_id, std::string_view job = {}) {
    return named(detail::roster_from_flags(ps_hosts, worker_hosts, job_name, task_id), job);
  }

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
  [[nodiscard]] static Cluster named(detail::Roster roster, std::string_view job) {
    Cluster cluster;
    cluster.roster_ = std::move(roster);
    cluster.roster_.job = detail::checked_job(job, "Cluster: the job");
    return cluster;
  }

  friend Cluster detail::cluster_from(const detail::Environment& environment, const detail::Files& files);
  friend const detail::Roster& detail::roster_of(const Cluster& cluster) noexcept;

  detail::Roster roster_{.source = "code"};
};

inline const detail::Roster& detail::roster_of(const Cluster& cluster) noexcept { return cluster.roster_; }

inline Cluster detail::cluster_from(const Environment& environment, const Files& files) {
  Cluster cluster;
  cluster.roster_ = roster_from_sources(Variables{environment}, files);
  return cluster;
}

namespace detail {

/// For a strategy. @throws ConfigError if this process is an evaluator.
inline void refuse_evaluator(const Cluster& cluster) {
  if (cluster.role() != Role::evaluator) return;
  throw ConfigError{text(cluster.source(),
                         " makes this process an evaluator, which takes no part in a strategy. Check "
                         "Cluster::role() first, and give it a lockstep::Evaluator")};
}

}  // namespace detail
}  // namespace lockstep
