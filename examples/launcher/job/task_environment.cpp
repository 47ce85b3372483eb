#include "launcher/job/task_environment.hpp"

#include <algorithm>
#include <cstdint>
#include <lockstep/cluster/detail/launch.hpp>
#include <utility>

#include "launcher/console/lines.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/remote/ssh.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::derived_port;
using lockstep::detail::kSameHost;

namespace {

/// Host by host, with no host asked: names are as typed, and ports are guessed.
[[nodiscard]] std::vector<TaskPlacement> unchecked_placements(const LaunchOptions& options) {
  const std::uint16_t first_port = derived_port(random_hex(8));
  std::vector<TaskPlacement> placements;
  for (std::size_t index = 0; index < options.hosts.size(); ++index) {
    const Host& host = options.hosts[index];
    const std::string name = is_loopback_name(host.name) ? this_system().nodename : host.name;
    for (std::size_t at = 0; at < host.ports.size(); ++at) {
      const auto port = static_cast<std::uint16_t>(host.ports[at] == 0 ? first_port + at : host.ports[at]);
      placements.push_back({host.tasks[at], index, at, {options.hosts.size() == 1 ? kSameHost : name, port}});
    }
  }
  return placements;
}

}  // namespace

TaskEnvironment::TaskEnvironment(std::vector<TaskPlacement> placements, int min_workers)
    : placements_{std::move(placements)}, min_workers_{min_workers} {
  std::ranges::sort(placements_, {}, &TaskPlacement::task);
  for (const TaskPlacement& placement : placements_) {
    listed_ += placement.task.index > 0 ? ", " : text(listed_.empty() ? "\"" : "], \"", placement.task.type(), "\": [");
    listed_ += text("\"", placement.address.to_string(), "\"");
  }
  listed_ += "]";
  if (has_roles() && listed_.size() > kMaxListedBytes) {
    throw ConfigError{text("--ps and --evaluator need TF_CONFIG, but the addresses of ", placements_.size(),
                           " tasks do not fit in a variable; use fewer, or shorter names for the hosts")};
  }
}

VariableMap TaskEnvironment::variables(std::size_t rank, std::size_t contact) const {
  const TaskPlacement& own = placements_[rank];
  VariableMap variables{{"LOCKSTEP_LOCAL_RANK", text(own.local_rank)},
                        {"LOCKSTEP_BIND", text(":", own.address.port)},
                        {"LOCKSTEP_ADVERTISE", own.address.to_string()},
                        {"TF_CONFIG", ""}};
  if (!has_roles()) {
    variables["LOCKSTEP_RANK"] = text(rank);
    variables["LOCKSTEP_WORLD_SIZE"] = text(placements_.size());
    variables["LOCKSTEP_CHIEF"] = placements_[contact].address.to_string();
  }
  if (min_workers_ > 0) variables["LOCKSTEP_MIN_WORKERS"] = text(min_workers_);
  if (listed_.size() <= kMaxListedBytes) {
    variables["TF_CONFIG"] = text(R"({"cluster": {)", listed_, R"(}, "task": {"type": ")", own.task.type(),
                                  R"(", "index": )", own.task.index, "}}");
  }
  return variables;
}

std::vector<std::string> TaskEnvironment::variables_to_unset() const {
  if (!has_roles()) return {};
  return {"LOCKSTEP_RANK",
          "LOCKSTEP_WORLD_SIZE",
          "LOCKSTEP_CHIEF",
          "TORCHELASTIC_RUN_ID",
          "TORCHELASTIC_USE_AGENT_STORE",
          "OMPI_COMM_WORLD_RANK",
          "OMPI_COMM_WORLD_SIZE",
          "PMI_RANK",
          "PMI_ID",
          "PMI_SIZE"};
}

std::string dry_run_commands(const LaunchOptions& options) {
  const std::vector<TaskPlacement> placements = unchecked_placements(options);
  const TaskEnvironment environment{placements, options.min_workers};
  std::string unset;
  for (const std::string& name : environment.variables_to_unset()) unset += " " + name;
  std::string out = options.hosts.size() == 1 ? ""
                                              : "# Unless the hosts share a home folder, first export the same "
                                                "LOCKSTEP_SECRET on each; `openssl rand -hex 32` makes one.\n";
  for (const auto& variable : options.forwarded) out += text("# Export ", sanitized(variable.first), " there too.\n");
  if (options.copies) out += "# Copy the program to each host.\n";
  for (const TaskPlacement& placement : placements) {
    const Host& host = options.hosts[placement.host];
    if (placement.local_rank == 0) {
      out += text("\n# On ", destination_of(host), ":\ncd ", shell_word(working_folder()), "\n");
      if (!unset.empty()) out += text("unset", unset, "\n");
    }
    if (placement.task.role != Role::worker) out += text("# ", placement.task.title(), "\n");
    const auto rank = std::ranges::find(environment.placements(), placement.task, &TaskPlacement::task) -
                      environment.placements().begin();
    for (const auto& [name, value] : environment.variables(static_cast<std::size_t>(rank)))
      out += text(name, "=", shell_word(value), " ");
    for (const std::string& word : options.command) out += shell_word(word) + " ";
    out += placement.local_rank + 1 == host.ports.size() ? "&\nwait\n" : "&\n";
  }
  return out;
}

}  // namespace launcher
