// The schedulers besides Slurm that hand out hosts, and leave it to the job's script to start something on them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The hosts that a scheduler has given a job.
struct Allocation {
  const char* scheduler = "";
  const char* variable = "";
  std::size_t count = 0;
  std::set<std::string> hosts{};  ///< Empty if the variable only counts them.
};

/// This process's job, if that has several hosts. Slots are not counted, since several on one host are also how a job
/// asks for threads.
[[nodiscard]] inline std::optional<Allocation> find_allocation(const Variables& variables, const Files& files) {
  const auto listed = [](const char* scheduler, const char* name, std::string_view list) {
    Allocation allocation{.scheduler = scheduler, .variable = name};
    for (const std::string& word : words_of(list)) {
      if (!parse_whole_number(word)) allocation.hosts.insert(lowered(word));  // a number counts slots
    }
    allocation.count = allocation.hosts.size();
    return allocation;
  };
  const auto in_variable = [&](const char* scheduler, const char* name) {
    return listed(scheduler, name, variables.get(name));
  };
  const auto in_file = [&](const char* scheduler, const char* name) {
    return listed(scheduler, name, variables.has(name) ? files(variables.get(name)).value_or("") : "");
  };
  const auto counted_by = [&](const char* scheduler, const char* name) {
    const std::int64_t count = parse_whole_number(variables.get(name)).value_or(0);
    return Allocation{
        .scheduler = scheduler, .variable = name, .count = count < 0 ? 0 : static_cast<std::size_t>(count)};
  };

  const bool is_grid_engine = variables.has_any({"PE_HOSTFILE", "NSLOTS"});
  const std::array all{in_file("PBS", "PBS_NODEFILE"),
                       counted_by("PBS", "PBS_NUM_NODES"),
                       in_variable("LSF", "LSB_MCPU_HOSTS"),
                       in_variable("LSF", "LSB_HOSTS"),
                       is_grid_engine ? counted_by("Grid Engine", "NHOSTS") : Allocation{},
                       in_variable("Azure Batch", "AZ_BATCH_HOST_LIST"),
                       in_file("Google Cloud Batch", "BATCH_HOSTS_FILE")};
  const auto* const found = std::ranges::find_if(all, [](const Allocation& each) { return each.count > 1; });
  return found == all.end() ? std::nullopt : std::optional{*found};
}

/// For a process that would train alone. @throws ConfigError if its job has several hosts.
inline void refuse_unused_hosts(const Variables& variables, const Files& files) {
  const auto allocation = find_allocation(variables, files);
  if (!allocation) return;
  throw ConfigError{text(allocation->variable, " gives this ", allocation->scheduler, " job ", allocation->count,
                         " hosts, but no launcher has given this process a rank. Start it with mpirun or "
                         "lockstep-run, or set LOCKSTEP_WORLD_SIZE=1 to run alone")};
}

}  // namespace lockstep::detail
