// The platforms that start one process on each node, and say where the first is.
#pragma once

#include <algorithm>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/torchrun.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline std::string platform_advice(std::string_view platform) {
  return text(platform, " sets these on every node, so pass them on to its container or wrapper");
}

/// Kubeflow Trainer v2 sets torchrun's options. Where no torchrun reads them, each pod is a worker.
[[nodiscard]] inline std::optional<Launch> launch_by_kubeflow_trainer(const Variables& variables) {
  if (!variables.has_any({"PET_NNODES", "PET_NODE_RANK"})) return std::nullopt;
  constexpr const char* source = "Kubeflow Trainer";
  if (variables.get("PET_NNODES") == "1" && !variables.has("PET_NODE_RANK")) return Launch{.source = source};
  Launch launch = read_launch(variables, source, "PET_NODE_RANK", "PET_NNODES", platform_advice(source));
  launch.no_chief = text(variables.gaps({"PET_NNODES", "PET_MASTER_ADDR"}), "; ", platform_advice(source));
  if (launch.size == 1) return launch;
  launch.chief = read_master(variables, "PET_MASTER_ADDR", "PET_MASTER_PORT");
  launch.may_span_hosts = true;
  return launch;
}

[[nodiscard]] inline std::optional<Launch> launch_by_leader_worker_set(const Variables& variables) {
  if (!variables.has_any({"LWS_WORKER_INDEX", "LWS_GROUP_SIZE"})) return std::nullopt;
  constexpr const char* source = "LeaderWorkerSet";
  if (variables.get("LWS_GROUP_SIZE") == "1") return Launch{.source = source};
  Launch launch = read_launch(variables, source, "LWS_WORKER_INDEX", "LWS_GROUP_SIZE", platform_advice(source));
  launch.no_chief = text(variables.gaps({"LWS_GROUP_SIZE", "LWS_LEADER_ADDRESS"}), "; ", platform_advice(source));
  launch.chief = read_master(variables, "LWS_LEADER_ADDRESS", "");
  return launch;
}

/// A task's `setup` has SKYPILOT_NUM_NODES too, but neither of these.
[[nodiscard]] inline std::optional<Launch> launch_by_skypilot(const Variables& variables) {
  if (!variables.has_any({"SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS"})) return std::nullopt;
  variables.require({"SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS"}, platform_advice("SkyPilot"));
  Launch launch{.source = "SkyPilot"};
  const std::vector<std::string> nodes = words_of(variables.get("SKYPILOT_NODE_IPS"));
  check_worker_count(nodes.size(), "SKYPILOT_NODE_IPS");
  for (const std::string& node : nodes) launch.hosts.push_back(parse_partial_address(node, "SKYPILOT_NODE_IPS").host);
  launch.size = static_cast<int>(nodes.size());
  launch.rank = variables.number("SKYPILOT_NODE_RANK", 0, launch.size - 1);
  launch.chief.host = launch.hosts.front();
  launch.no_chief = "SKYPILOT_NODE_IPS does not start with a host";
  if (variables.has("SKYPILOT_TASK_ID")) launch.job = text("SkyPilot ", variables.get("SKYPILOT_TASK_ID"));
  return launch;
}

/// A multi-node parallel job. Only the main node's address is given, so that is rank 0, whatever its index.
[[nodiscard]] inline std::optional<Launch> launch_by_aws_batch(const Variables& variables) {
  constexpr const char* index = "AWS_BATCH_JOB_NODE_INDEX";
  constexpr const char* count = "AWS_BATCH_JOB_NUM_NODES";
  constexpr const char* main_index = "AWS_BATCH_JOB_MAIN_NODE_INDEX";
  constexpr const char* main_address = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";
  if (!variables.has_any({index, count})) return std::nullopt;
  variables.require({index, count, main_index}, platform_advice("AWS Batch"));
  Launch launch = read_launch(variables, "AWS Batch", index, count, "");
  const int main_node = variables.number(main_index, 0, launch.size - 1);
  launch.rank = launch.rank == main_node ? 0 : launch.rank + (launch.rank < main_node ? 1 : 0);
  launch.no_chief = text(variables.gaps({index, main_address}), "; ", platform_advice("AWS Batch"));
  // The main node is not told its own address.
  launch.chief.host = launch.rank == 0 ? "localhost" : read_master(variables, main_address, "").host;
  launch.may_span_hosts = launch.size > 1;
  if (const std::string id = variables.get("AWS_BATCH_JOB_ID"); !id.empty()) {
    // What follows the # is the node's index.
    launch.job = text("AWS Batch ", id.substr(0, id.find('#')), ", attempt ", variables.get("AWS_BATCH_JOB_ATTEMPT"));
  }
  return launch;
}

}  // namespace lockstep::detail
