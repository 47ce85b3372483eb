// From the four flags of TensorFlow 1 jobs to a roster.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/detail/tf_config.hpp>
#include <lockstep/core/error.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Commas part them. Blanks, empty places and quotes that a script has left on are ignored.
[[nodiscard]] inline std::vector<Address> addresses_in(std::string_view list, std::string_view flag,
                                                       AddressReader& reader) {
  constexpr std::string_view partings = ", \t\r\n\"'";
  std::vector<Address> addresses;
  for (std::size_t first = list.find_first_not_of(partings); first != std::string_view::npos;) {
    if (addresses.size() == kMaxWorkers)
      throw ConfigError{text(flag, " lists more than ", kMaxWorkers, " tasks, which is the limit")};
    const std::size_t end = std::min(list.find_first_of(partings, first), list.size());
    addresses.push_back(reader.read(list.substr(first, end - first), text(flag, "[", addresses.size(), "]")));
    first = list.find_first_not_of(partings, end);
  }
  return addresses;
}

[[nodiscard]] inline Roster roster_from_flags(std::string_view ps_hosts, std::string_view worker_hosts,
                                              std::string_view job_name, int task_id) {
  const TfJobKind kind = kind_of(job_name, "job_name is");
  AddressReader reader{"the cluster's flags"};
  Roster roster{.addresses = addresses_in(worker_hosts, "worker_hosts", reader),
                .rank = task_id,
                .role = role_of(kind),
                .source = "flags"};
  roster.servers = addresses_in(ps_hosts, "ps_hosts", reader);
  roster.evaluators = Evaluators::cannot_be_listed;
  check_worker_count(roster.addresses.size(), "worker_hosts");
  const auto require_below = [&](std::size_t count, const std::string& reason) {
    if (task_id < 0 || std::cmp_greater_equal(task_id, count))
      throw ConfigError{text("task_id is ", task_id, ", but ", reason)};
  };
  const auto require_in = [&](const std::vector<Address>& tasks, std::string_view flag) {
    require_below(tasks.size(), text(flag, " lists ", counted(tasks.size(), "task"), ", and ids count from 0"));
  };
  if (kind == TfJobKind::chief) require_below(1, "the chief is worker 0");
  if (kind == TfJobKind::worker) require_in(roster.addresses, "worker_hosts");
  if (kind == TfJobKind::parameter_server) require_in(roster.servers, "ps_hosts");
  require_below(kMaxWorkers, text("must be from 0 to ", kMaxWorkers - 1));
  return roster;
}

}  // namespace lockstep::detail
