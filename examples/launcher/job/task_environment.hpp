// The variables that tell a task its place in the job.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/library.hpp"
#include "launcher/options/options.hpp"
#include "launcher/options/task_id.hpp"
#include "launcher/system/process.hpp"

namespace launcher {

/// Where one task runs.
struct TaskPlacement {
  TaskId task{};
  std::size_t host = 0;
  std::size_t local_rank = 0;
  Address address = Address();  ///< As the other tasks connect to it.
};

/// The source of each task's cluster variables. Ranks count the workers, then the ps tasks, then the evaluator.
class TaskEnvironment {
 public:
  TaskEnvironment() = default;

  /// `min_workers` is 0 if the job is not elastic. @throws ConfigError if the job has roles and is too large for them.
  TaskEnvironment(std::vector<TaskPlacement> placements, int min_workers);
  [[nodiscard]] const std::vector<TaskPlacement>& placements() const noexcept { return placements_; }

  /// Both descriptions give the same addresses, so a program may read either, but only TF_CONFIG can give roles. The
  /// worker calls `contact` to join.
  [[nodiscard]] VariableMap variables(std::size_t rank, std::size_t contact = 0) const;

  /// What a task must not inherit, since `Cluster::from_env` would take it before TF_CONFIG.
  [[nodiscard]] std::vector<std::string> variables_to_unset() const;

 private:
  /// Linux refuses a variable of more than 128 KiB.
  static constexpr std::size_t kMaxListedBytes = 130'000;

  [[nodiscard]] bool has_roles() const { return placements_.back().task.role != Role::worker; }

  std::vector<TaskPlacement> placements_;
  int min_workers_ = 0;
  std::string listed_;  ///< The members of TF_CONFIG's "cluster".
};

/// What to type on each host, in a POSIX shell, to start the job by hand. It holds no secret and no forwarded value.
[[nodiscard]] std::string dry_run_commands(const LaunchOptions& options);

}  // namespace launcher
