// The launchers that give a rank and a size, but not the chief's address, and those that give only a rank.
#pragma once

#include <array>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/torchrun.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// The names of one launcher's variables. An empty one is never set.
struct RankLauncher {
  const char* source;
  const char* rank;
  const char* size;
  const char* local_size = "";  ///< Counts the ranks on this host.
  const char* hosts = "";       ///< Counts the hosts.
  const char* job = "";
  const char* chief_example = "export LOCKSTEP_CHIEF=node-a";
};

inline constexpr RankLauncher kHorovod{.source = "Horovod",
                                       .rank = "HOROVOD_RANK",
                                       .size = "HOROVOD_SIZE",
                                       .local_size = "HOROVOD_LOCAL_SIZE",
                                       .job = "HOROVOD_GLOO_RENDEZVOUS_PORT"};
inline constexpr RankLauncher kJsrun{.source = "jsrun",
                                     .rank = "JSM_NAMESPACE_RANK",
                                     .size = "JSM_NAMESPACE_SIZE",
                                     .local_size = "JSM_NAMESPACE_LOCAL_SIZE",
                                     .job = "PMIX_NAMESPACE"};
inline constexpr RankLauncher kFlux{.source = "Flux",
                                    .rank = "FLUX_TASK_RANK",
                                    .size = "FLUX_JOB_SIZE",
                                    .hosts = "FLUX_JOB_NNODES",
                                    .job = "FLUX_JOB_ID"};
inline constexpr RankLauncher kMvapich{.source = "MVAPICH",
                                       .rank = "MV2_COMM_WORLD_RANK",
                                       .size = "MV2_COMM_WORLD_SIZE",
                                       .local_size = "MV2_COMM_WORLD_LOCAL_SIZE",
                                       .job = "MPIRUN_ID",
                                       .chief_example = "mpirun_rsh ... LOCKSTEP_CHIEF=node-a ./trainer"};
inline constexpr RankLauncher kHtCondor{.source = "HTCondor", .rank = "_CONDOR_PROCNO", .size = "_CONDOR_NPROCS"};

/// `launch`, with the chief on this host if all ranks are, or else at MASTER_ADDR, which job scripts often export.
[[nodiscard]] inline Launch with_chief_found(Launch launch, const Variables& variables, const RankLauncher& launcher) {
  launch.no_chief = text(
      launch.source, " does not say where rank 0 runs, and the ", launch.size,
      " ranks may be on several hosts; name the host of rank 0 in LOCKSTEP_CHIEF, as in: ", launcher.chief_example);
  if (is_on_one_host(launch, variables, launcher.local_size) || variables.get(launcher.hosts) == "1") {
    launch.chief.host = kSameHost;
    return launch;
  }
  const std::string chief = variables.get("LOCKSTEP_CHIEF");
  if (launch.size == 1 || !variables.has("MASTER_ADDR") || !(chief.empty() || chief.starts_with(':'))) return launch;
  const Address master = read_master(variables, "MASTER_ADDR", "MASTER_PORT");
  if (is_loopback_name(master.host) && variables.has_any({launcher.local_size, launcher.hosts})) {
    launch.no_chief += text(". MASTER_ADDR is ", master.host, ", which the other hosts cannot reach");
  } else {
    launch.chief = master;
  }
  return launch;
}

/// @throws ConfigError, with `advice` if the rank or the size is missing.
[[nodiscard]] inline Launch read_rank_launcher(const Variables& variables, const RankLauncher& launcher,
                                               std::string_view advice) {
  Launch launch = read_launch(variables, launcher.source, launcher.rank, launcher.size, advice);
  if (variables.has(launcher.job)) launch.job = text(launcher.source, " ", variables.get(launcher.job));
  return with_chief_found(std::move(launch), variables, launcher);
}

[[nodiscard]] inline std::optional<Launch> launch_by(const RankLauncher& launcher, const Variables& variables) {
  if (!variables.has_any({launcher.rank, launcher.size})) return std::nullopt;
  return read_rank_launcher(variables, launcher,
                            text(launcher.source, " sets both, so pass them on to its container or wrapper"));
}

/// For a process that would train alone. `has_size` says that another launcher has given it a size of one.
/// @throws ConfigError if a launcher that gives no size has started it, and it is or may be one of several.
inline void refuse_rank_without_size(const Variables& variables, bool has_size) {
  struct Numbering {
    const char* launcher;
    const char* rank;
    std::int64_t first;
    bool is_set_in_scripts;  ///< A job script has the first number too.
  };
  constexpr std::array<Numbering, 6> all{{{"Cray PALS", "PALS_RANKID", 0, false},
                                          {"aprun", "ALPS_APP_PE", 0, false},
                                          {"A PMIx launcher", "PMIX_RANK", 0, false},
                                          {"pbsdsh", "PBS_VNODENUM", 0, true},
                                          {"pbsdsh", "PBS_NODENUM", 0, true},
                                          {"blaunch", "LSF_PM_TASKID", 1, true}}};
  // Open MPI's MPI_Init gives a process that no launcher has started a PMIX_RANK.
  const bool is_sized = has_size || variables.get("OMPI_MCA_ess") == "singleton";
  for (const Numbering& numbering : all) {
    const auto rank = parse_whole_number(variables.get(numbering.rank));
    if (!rank || (*rank <= numbering.first && (is_sized || numbering.is_set_in_scripts))) continue;
    throw ConfigError{text(numbering.launcher, " started this process (", numbering.rank, " is ", *rank,
                           "), but does not say how many it started. Have a wrapper script set LOCKSTEP_RANK=$((",
                           numbering.rank, numbering.first == 0 ? "" : " - 1",
                           ")), LOCKSTEP_WORLD_SIZE and LOCKSTEP_CHIEF=node-a:2222, or set LOCKSTEP_WORLD_SIZE=1 to "
                           "run alone")};
  }
}

}  // namespace lockstep::detail
