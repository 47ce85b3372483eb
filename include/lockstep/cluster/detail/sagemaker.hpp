// SageMaker's hosts: in the variables of its Python toolkit, or in the file that every training container gets.
#pragma once

#include <algorithm>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/json.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// One worker for each of `hosts`, in order. `hosts_name` and `current_name` say where the two values stand.
[[nodiscard]] inline Launch launch_on_hosts(const Json& hosts, std::string_view hosts_name, std::string_view current,
                                            std::string_view current_name) {
  if (hosts.kind != Json::Kind::list) {
    throw ConfigError{text(hosts_name, " is ", shown(hosts), R"(, but must be a list, such as ["algo-1", "algo-2"])")};
  }
  check_worker_count(hosts.items.size(), hosts_name);
  Launch launch{.source = "SageMaker", .size = static_cast<int>(hosts.items.size())};
  std::set<std::string> seen;
  for (const Json& item : hosts.items) {
    const std::string host = lowered(trimmed(item.spelling));
    if (item.kind != Json::Kind::string || !is_host_name(host) || host.size() > kMaxHostBytes) {
      throw ConfigError{
          text(hosts_name, "[", launch.hosts.size(), "] is ", shown(item), ", but must be a host's name")};
    }
    if (!seen.insert(host).second) throw ConfigError{text(hosts_name, " lists ", host, " twice")};
    launch.hosts.push_back(host);
  }
  const auto own = std::ranges::find(launch.hosts, lowered(trimmed(current)));
  if (own == launch.hosts.end()) {
    throw ConfigError{text(current_name, " is ", in_quotes(current), ", but ", hosts_name, " does not list it")};
  }
  launch.rank = static_cast<int>(own - launch.hosts.begin());
  launch.chief.host = launch.hosts.front();
  return launch;
}

[[nodiscard]] inline Launch launch_from_resource_config(std::string_view json, std::string_view path) {
  const Json config = parse_json(json, path);
  const JsonMembers members = members_of(config, path);
  const Json& hosts = required(members, "hosts", path, R"(["algo-1"])");
  const Json& current = required(members, "current_host", path, R"("algo-1")");
  return launch_on_hosts(hosts, text(path, ": hosts"), current.spelling, text(path, ": current_host"));
}

/// "SageMaker" and the training job's name, or nothing.
[[nodiscard]] inline std::string sagemaker_identity(const Variables& variables) {
  if (variables.has("TRAINING_JOB_NAME")) return text("SageMaker ", variables.get("TRAINING_JOB_NAME"));
  const Json summary = parse_json(variables.raw("SM_TRAINING_ENV"), "SM_TRAINING_ENV");
  for (const Json& item : summary.items) {
    if (item.key == "job_name" && item.kind == Json::Kind::string) return text("SageMaker ", item.spelling);
  }
  return {};
}

[[nodiscard]] inline std::optional<Launch> launch_by_sagemaker(const Variables& variables, const Files& files) {
  std::optional<Launch> launch;
  if (variables.has_any({"SM_HOSTS", "SM_CURRENT_HOST"})) {
    variables.require({"SM_HOSTS", "SM_CURRENT_HOST"}, "SageMaker's toolkit sets both");
    launch = launch_on_hosts(parse_json(variables.raw("SM_HOSTS"), "SM_HOSTS"), "SM_HOSTS",
                             variables.get("SM_CURRENT_HOST"), "SM_CURRENT_HOST");
  } else {
    const std::string folder = variables.get("SM_INPUT_CONFIG_DIR");
    const std::string path = text(folder.empty() ? "/opt/ml/input/config" : folder, "/resourceconfig.json");
    if (const auto json = files(path)) {
      launch = launch_from_resource_config(*json, path);
    } else if (variables.has_any({"SM_INPUT_CONFIG_DIR", "TRAINING_JOB_ARN"})) {
      throw ConfigError{text(variables.first_of({"SM_INPUT_CONFIG_DIR", "TRAINING_JOB_ARN"}),
                             " is set, but SM_HOSTS is not and ", path,
                             " cannot be read, so SageMaker's hosts are not known; set LOCKSTEP_WORLD_SIZE=1 to run "
                             "alone")};
    }
  }
  if (launch) launch->job = sagemaker_identity(variables);
  return launch;
}

}  // namespace lockstep::detail
