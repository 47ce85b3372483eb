// The bodies of cluster/cluster.hpp.
#pragma once

#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/cluster/detail/by_hand.hpp>
#include <lockstep/cluster/detail/classic_flags.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <lockstep/cluster/detail/tf_config.hpp>
#include <lockstep/core/detail/variable_names.hpp>
#include <utility>

namespace lockstep {
namespace detail {

Cluster cluster_of(Roster roster) {
  Cluster cluster;
  cluster.roster_ = std::move(roster);
  return cluster;
}

[[nodiscard]] inline Cluster cluster_with_job(Roster roster, std::string_view job) {
  roster.job = checked_job(job, "Cluster: the job");
  return cluster_of(std::move(roster));
}

void refuse_evaluator(const Cluster& cluster) {
  if (cluster.role() != Role::evaluator) return;
  throw ConfigError{text(cluster.source(),
                         " makes this process an evaluator, which takes no part in a strategy. Check "
                         "Cluster::role() first, and give it a lockstep::Evaluator")};
}

}  // namespace detail

Cluster::Cluster(const std::vector<std::string>& workers, int rank, std::string_view job)
    : Cluster{detail::cluster_with_job(detail::roster_from_list(workers, rank), job)} {}

Cluster Cluster::from_env() {
  detail::check_variable_names(detail::process_variable_names());  // the strategy gives the warnings
  return detail::cluster_of(detail::roster_from_sources(detail::process_environment, detail::machine_files));
}

Cluster Cluster::from_chief(std::string_view chief, int rank, int size, std::string_view job) {
  return detail::cluster_with_job(detail::roster_from_chief(chief, rank, size), job);
}

Cluster Cluster::from_tf_config(std::string_view json, std::string_view job) {
  return detail::cluster_with_job(detail::roster_from_tf_config(json, "TF_CONFIG"), job);
}

Cluster Cluster::from_flags(std::string_view ps_hosts, std::string_view worker_hosts, std::string_view job_name,
                            int task_id, std::string_view job) {
  return detail::cluster_with_job(detail::roster_from_flags(ps_hosts, worker_hosts, job_name, task_id), job);
}

}  // namespace lockstep
