// PyTorch's variables: from torchrun, or plain, as Kubeflow's PyTorchJob and many scripts set them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

inline constexpr const char* kTorchAdvice =
    "PyTorch's launchers set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT together. If they are meant for another "
    "program, set LOCKSTEP_WORLD_SIZE=1 to run alone";

/// As much of an address as the variables `host` and `port` give.
[[nodiscard]] inline Address read_master(const Variables& variables, const char* host, const char* port) {
  const auto number = static_cast<std::uint16_t>(variables.has(port) ? variables.number(port, 1, UINT16_MAX) : 0);
  if (!variables.has(host)) return {"", number};
  Address master = parse_partial_address(variables.get(host), host);
  if (master.host.empty() || (master.port != 0 && number != 0 && master.port != number)) {
    throw ConfigError{text(host, " is ", in_quotes(variables.get(host)), ", but must be a host alone",
                           number == 0 ? "" : text("; the port is ", port, ", ", number))};
  }
  if (number != 0) master.port = number;
  return master;
}

/// RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT as they stand.
[[nodiscard]] inline Launch read_torch_variables(const Variables& variables, const char* source) {
  Launch launch = read_launch(variables, source, "RANK", "WORLD_SIZE", kTorchAdvice);
  launch.no_chief = text(variables.gaps({"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}), "; ", kTorchAdvice);
  if (!variables.has("MASTER_PORT")) return launch;
  launch.chief = read_master(variables, "MASTER_ADDR", "MASTER_PORT");
  if (launch.chief.host.empty()) return launch;
  launch.may_span_hosts = launch.size > 1 && !is_on_one_host(launch, variables, "LOCAL_WORLD_SIZE");
  return launch;
}

[[nodiscard]] inline std::optional<Launch> launch_by_torchrun(const Variables& variables) {
  if (!variables.has_any({"TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"})) return std::nullopt;
  Launch launch = read_torch_variables(variables, "torchrun");
  const int master_port = launch.chief.port;
  // The static rendezvous calls every run "none", so the port tells them apart.
  launch.job = text("torchrun ", variables.get("TORCHELASTIC_RUN_ID"), " at port ", master_port);
  if (master_port == 0) return launch;

  if (is_on_one_host(launch, variables, "LOCAL_WORLD_SIZE")) {
    launch.chief.host = kSameHost;
    // Each host's agent counts only the failures that it saw itself, so between hosts the counts differ.
    const std::string restarts = variables.get("TORCHELASTIC_RESTART_COUNT");
    if (!restarts.empty()) launch.job += text(", restart ", restarts);
  }
  const bool is_taken = lowered(variables.get("TORCHELASTIC_USE_AGENT_STORE")) == "true";
  constexpr int past_store = 1009;  // not the next port, which is what people give their next run's store
  const int first = std::min(master_port + (is_taken ? past_store : 0), UINT16_MAX + 1 - kChiefPortRange);
  launch.chief.port = static_cast<std::uint16_t>(first);
  launch.chief_ports = kChiefPortRange;
  return launch;
}

/// Claims only the pair: batch scripts often export WORLD_SIZE and MASTER_ADDR, and leave the rank to srun.
[[nodiscard]] inline std::optional<Launch> launch_by_torch_variables(const Variables& variables) {
  if (!variables.has("RANK") || !variables.has("WORLD_SIZE")) return std::nullopt;
  return read_torch_variables(variables, "RANK and WORLD_SIZE");
}

/// For when nothing describes a cluster. @throws ConfigError if a part of PyTorch's set leaves the size in doubt.
inline void refuse_partial_torch_variables(const Variables& variables) {
  if (!variables.has_any({"RANK", "WORLD_SIZE", "MASTER_ADDR"})) return;
  if (parse_whole_number(variables.get("WORLD_SIZE")) == 1) return;
  variables.require({"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, kTorchAdvice);
}

}  // namespace lockstep::detail
