// The body of cluster/detail/sources.hpp.
#pragma once

#include <lockstep/cluster/detail/allocations.hpp>
#include <lockstep/cluster/detail/by_hand.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/mpi.hpp>
#include <lockstep/cluster/detail/platforms.hpp>
#include <lockstep/cluster/detail/rank_launchers.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/sagemaker.hpp>
#include <lockstep/cluster/detail/slurm.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <lockstep/cluster/detail/tf_config.hpp>
#include <lockstep/cluster/detail/torchrun.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// The choice among the launchers' descriptions, which it is offered from the innermost outwards.
class SourceChoice {
 public:
  explicit SourceChoice(const Variables& variables)
      : job_{checked_job(variables.get("LOCKSTEP_JOB"), "LOCKSTEP_JOB")}, chief_{variables.get("LOCKSTEP_CHIEF")} {}

  /// Returns whether the choice is made. A cluster of one is not final, since a launcher further out may contradict it.
  /// @throws ConfigError if this is such a launcher.
  bool offer(std::optional<Launch> launch) {
    if (!launch) return false;
    if (roster_) return require_one_task(launch->source, launch->size);
    launch->job = job_.empty() ? checked_job(launch->job, text("the job's name from ", launch->source)) : job_;
    roster_ = roster_from_launch(with_chief(*std::move(launch), chief_));
    return tasks_of(*roster_) > 1;
  }

  /// The same for a list of addresses, which may be empty.
  bool offer_listed(Roster roster) {
    if (roster.addresses.empty()) return false;
    if (roster_) return require_one_task(roster.source, tasks_of(roster));
    roster.job = job_;
    roster_ = std::move(roster);
    return tasks_of(*roster_) > 1;
  }

  [[nodiscard]] bool has_description() const noexcept { return roster_.has_value(); }
  [[nodiscard]] Roster roster() const { return roster_.value_or(Roster{.job = job_}); }

 private:
  [[nodiscard]] static int tasks_of(const Roster& roster) {
    const bool has_evaluator = roster.evaluators == Evaluators::listed || roster.role == Role::evaluator;
    return static_cast<int>(roster.addresses.size() + roster.servers.size()) + (has_evaluator ? 1 : 0);
  }

  [[nodiscard]] bool require_one_task(const std::string& source, int tasks) const {
    if (tasks <= 1) return false;
    throw ConfigError{text("this process is one of ", tasks, " (from ", source, "), but also a cluster of one (from ",
                           roster_->source,
                           "), so each would train on its own. Leave out the second, or set LOCKSTEP_WORLD_SIZE=1 if "
                           "that is meant")};
  }

  std::string job_;
  std::string chief_;
  std::optional<Roster> roster_;
};

Roster roster_from_sources(const Environment& environment, const Files& files) {
  const Variables variables{environment};
  SourceChoice choice{variables};
  if (choice.offer(launch_by_hand(variables)) || choice.has_description()) return choice.roster();

  const auto offer_json = [&](const char* name) {
    return choice.offer_listed(roster_from_tf_config(variables.raw(name), name));
  };
  if (choice.offer(launch_by_torchrun(variables)) || choice.offer(launch_by_open_mpi(variables)) ||
      choice.offer(launch_by_pmi(variables, files)) || offer_json("TF_CONFIG") || offer_json("CLUSTER_SPEC") ||
      choice.offer(launch_by_torch_variables(variables)) || choice.offer(launch_by(kHorovod, variables)) ||
      choice.offer(launch_by(kJsrun, variables)) || choice.offer(launch_by(kFlux, variables)) ||
      choice.offer(launch_by_srun(variables)) || choice.offer(launch_by(kMvapich, variables)) ||
      choice.offer(launch_by_sagemaker(variables, files)) || choice.offer(launch_by_kubeflow_trainer(variables)) ||
      choice.offer(launch_by_leader_worker_set(variables)) || choice.offer(launch_by_skypilot(variables)) ||
      choice.offer(launch_by_aws_batch(variables)) || choice.offer(launch_by(kHtCondor, variables))) {
    return choice.roster();
  }

  refuse_rank_without_size(variables, choice.has_description());
  if (choice.has_description()) return choice.roster();
  choice.offer(launch_in_slurm_allocation(variables));
  refuse_unused_hosts(variables, files);
  if (!choice.has_description() && variables.has("LOCKSTEP_CHIEF")) require_lockstep_variables(variables);
  refuse_partial_torch_variables(variables);
  return choice.roster();
}

}  // namespace lockstep::detail
