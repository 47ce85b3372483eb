// The variables of Open MPI's mpirun, and of those that speak PMI: Hydra, for MPICH and Intel MPI, and Cray PALS.
#pragma once

#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/rank_launchers.hpp>
#include <lockstep/cluster/detail/slurm.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

[[nodiscard]] inline std::optional<Launch> launch_by_open_mpi(const Variables& variables) {
  return launch_by({.source = "Open MPI",
                    .rank = "OMPI_COMM_WORLD_RANK",
                    .size = "OMPI_COMM_WORLD_SIZE",
                    .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
                    .job = variables.first_of({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}),
                    .chief_example = "mpirun -x LOCKSTEP_CHIEF=node-a"},
                   variables);
}

/// The id of the nearest ancestor that is a Hydra proxy, or nothing. A wrapper script may stand in between.
[[nodiscard]] inline std::string hydra_proxy_id(const Files& files) {
  constexpr int most_ancestors = 32;
  constexpr std::string_view label = "\nPPid:";
  std::string process = "self";
  for (int step = 0; step < most_ancestors; ++step) {
    const std::string status = files(text("/proc/", process, "/status")).value_or("");
    if (step > 0 && status.starts_with("Name:\thydra_pmi_proxy\n")) return process;
    const std::size_t line = status.find(label);
    if (line == std::string::npos) break;
    const std::string_view rest = std::string_view{status}.substr(line + label.size());
    process = trimmed(rest.substr(0, rest.find('\n')));
  }
  return {};
}

[[nodiscard]] inline std::optional<Launch> launch_by_pmi(const Variables& variables, const Files& files) {
  if (!variables.has_any({"PMI_RANK", "PMI_ID", "PMI_SIZE"})) return std::nullopt;
  // `srun --mpi=pmi2`, Flux and mpirun_rsh set the PMI variables too, and say more in their own.
  const bool is_hydra = variables.has("MPI_LOCALNRANKS");
  if (!is_hydra && (is_in_slurm_step(variables) || variables.has_any({kFlux.rank, kMvapich.rank}))) return std::nullopt;
  const char* const rank = variables.first_of({"PMI_RANK", "PMI_ID"});
  if (!is_hydra && variables.has("PALS_APID")) {
    return read_rank_launcher(variables,
                              {.source = "Cray PALS",
                               .rank = rank,
                               .size = "PMI_SIZE",
                               .local_size = variables.first_of({"PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE"}),
                               .job = "PALS_APID"},
                              "pass both on to its container or wrapper");
  }
  Launch launch = read_rank_launcher(variables,
                                     {.source = "MPICH",
                                      .rank = rank,
                                      .size = "PMI_SIZE",
                                      .local_size = "MPI_LOCALNRANKS",
                                      .chief_example = "mpiexec -genv LOCKSTEP_CHIEF node-a"},
                                     "mpiexec sets both unless it is given -pmi-port");
  // Hydra puts no identity into the environment, but the ranks of one host descend from one proxy.
  if (is_on_one_host(launch, variables, "MPI_LOCALNRANKS")) {
    if (const std::string proxy = hydra_proxy_id(files); !proxy.empty()) launch.job = text("MPICH proxy ", proxy);
  }
  if (launch.job.empty()) launch.job = slurm_identity(variables);
  return launch;
}

}  // namespace lockstep::detail
