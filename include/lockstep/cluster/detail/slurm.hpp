// Slurm's variables: of a step that srun started, or of an allocation in which nothing has started the tasks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/slurm_lists.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// Whether srun started this process. A batch script has SLURM_PROCID=0 and SLURM_NTASKS too, but no step.
[[nodiscard]] inline bool is_in_slurm_step(const Variables& variables) {
  constexpr std::int64_t first_special = 0xfffffff0;  // the batch script, salloc's shell and adopted logins
  const auto step = parse_whole_number(variables.get(variables.first_of({"SLURM_STEP_ID", "SLURM_STEPID"})));
  if (step) return *step >= 0 && *step < first_special;
  return variables.has_any({"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"}) ||
         (variables.has("SLURM_PROCID") && variables.get("SLURM_PROCID") != "0");
}

/// "Slurm 41.0", or nothing outside a job.
[[nodiscard]] inline std::string slurm_identity(const Variables& variables) {
  const std::string job = variables.get(variables.first_of({"SLURM_JOB_ID", "SLURM_JOBID"}));
  if (job.empty()) return {};
  const std::string step = variables.get(variables.first_of({"SLURM_STEP_ID", "SLURM_STEPID"}));
  const std::string restarts = variables.get("SLURM_RESTART_COUNT");  // a requeued job keeps its id
  return text("Slurm ", job, step.empty() ? "" : ".", step, restarts.empty() ? "" : ", restart ", restarts);
}

/// Each task's node, by rank. Empty if the distribution is not one that the counts determine.
[[nodiscard]] inline std::vector<std::string> slurm_task_hosts(const std::vector<std::string>& nodes,
                                                               const std::vector<int>& counts,
                                                               std::string_view distribution) {
  std::vector<std::string> hosts;
  if (nodes.size() != counts.size()) return hosts;
  if (distribution.empty() || distribution.starts_with("block") || distribution.starts_with('*')) {
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      hosts.insert(hosts.end(), static_cast<std::size_t>(counts[node]), nodes[node]);
    }
  } else if (distribution.starts_with("cyclic")) {
    for (int round = 0, rounds = std::ranges::max(counts); round < rounds; ++round) {
      for (std::size_t node = 0; node < nodes.size(); ++node) {
        if (round < counts[node]) hosts.push_back(nodes[node]);
      }
    }
  }
  return hosts;
}

[[nodiscard]] inline std::optional<Launch> launch_by_srun(const Variables& variables) {
  if (!is_in_slurm_step(variables)) return std::nullopt;
  constexpr std::string_view advice = "srun sets these for every task, so pass them on to its container or wrapper";
  const char* const size = variables.first_of({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  Launch launch = read_launch(variables, "Slurm", "SLURM_PROCID", size, advice);
  launch.job = slurm_identity(variables);

  const char* const list = variables.first_of({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  if (!variables.has(list)) {
    launch.no_chief = text(variables.gaps({"SLURM_PROCID", size, list}), "; ", advice);
    return launch;
  }
  const std::vector<std::string> nodes = expand_node_list(variables.get(list), list);
  const std::string distribution = lowered(variables.get("SLURM_DISTRIBUTION"));
  if (const char* const tasks = variables.first_of({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"});
      variables.has(tasks)) {
    launch.hosts = slurm_task_hosts(nodes, expand_task_counts(variables.get(tasks), tasks), distribution);
    if (launch.hosts.size() != static_cast<std::size_t>(launch.size)) launch.hosts.clear();
  }

  if (nodes.size() == 1) {
    launch.chief.host = kSameHost;
  } else if (!distribution.starts_with("arbitrary")) {
    launch.chief.host = nodes.front();
  }
  launch.no_chief =
      "with --distribution=arbitrary Slurm does not say where task 0 runs; set LOCKSTEP_CHIEF to that node";
  return launch;
}

/// A lone process in an allocation. @throws ConfigError if the job asked for several, which nothing has started.
[[nodiscard]] inline std::optional<Launch> launch_in_slurm_allocation(const Variables& variables) {
  if (!variables.has_any({"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_PROCID", "SLURM_NTASKS"})) return std::nullopt;
  // Not SLURM_TASKS_PER_NODE, which counts processors if the job named no number of tasks.
  for (const char* name : {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"}) {
    if (!variables.has(name) || variables.get(name) == "1") continue;
    throw ConfigError{text(name, " is ", in_quotes(variables.get(name)),
                           ", so this Slurm job asked for several tasks, but srun did not start this process "
                           "(SLURM_STEP_NUM_TASKS is not set) and the others do not exist. Put srun before the "
                           "command, or set LOCKSTEP_WORLD_SIZE=1 to run alone")};
  }
  return Launch{.source = "Slurm, without srun", .job = slurm_identity(variables)};
}

}  // namespace lockstep::detail
