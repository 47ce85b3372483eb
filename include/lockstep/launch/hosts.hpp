// A job's hosts, and dealing the tasks out to them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/roster.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/task_id.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

inline constexpr std::size_t kMaxHosts = 1024;
inline constexpr int kMaxSlots = 1024;

struct Host {
  std::string name{};  ///< As it was typed, since it may be an alias in the user's ssh configuration.
  std::string user{};
  int ssh_port = 0;  ///< 0 leaves it to ssh.
  int slots = 1;
  bool has_given_slots = false;
  bool is_local = false;
  std::vector<std::uint16_t> ports{};  ///< One for each task here; 0 for any that is free.
  std::vector<TaskId> tasks{};         ///< Whose they are, once placed.
};

/// The parts of `raw` between any of `separators`, without the empty ones.
[[nodiscard]] inline std::vector<std::string> split(std::string_view raw, std::string_view separators) {
  std::vector<std::string> parts;
  while (!raw.empty()) {
    const std::size_t end = std::min(raw.find_first_of(separators), raw.size());
    if (end > 0) parts.emplace_back(raw.substr(0, end));
    raw.remove_prefix(std::min(end + 1, raw.size()));
  }
  return parts;
}

/// How many tasks of each role are asked for.
struct Headcount {
  std::optional<int> workers{};  ///< Nothing for one in each slot.
  int servers = 0;
  bool has_evaluator = false;
};

/// Ranks fill one host after another. Where no host says how many slots it has, `workers` are spread evenly.
/// @throws ConfigError if there are too few slots.
inline void place_workers(std::vector<Host>& hosts, std::optional<int> workers) {
  const auto count = static_cast<int>(hosts.size());
  const bool spreads = workers && std::ranges::none_of(hosts, &Host::has_given_slots);
  int slots = 0;
  for (int index = 0; Host & host : hosts) {
    if (spreads) host.slots = (*workers + count - 1 - index++) / count;
    slots += host.slots;
  }
  const int wanted = workers.value_or(slots);
  check_worker_count(static_cast<std::size_t>(wanted), "the job");
  if (wanted > slots) {
    throw ConfigError{text("-n asks for ", wanted, " workers, but the hosts have ", counted(slots, "slot"),
                           "; add hosts, or give one more slots, as in host:4")};
  }
  for (int rank = 0; Host & host : hosts) {
    const int here = std::min(host.slots, wanted - rank);
    if (here > kMaxSlots) throw ConfigError{text(host.name, " would get ", here, " workers; the limit is ", kMaxSlots)};
    for (int at = 0; at < here; ++at) host.tasks.push_back({Role::worker, static_cast<std::size_t>(rank++)});
  }
}

/// The hosts that get tasks, each with as many `ports`. Only workers take slots. The ps tasks go round the hosts from
/// the last, which has the fewest workers, and the evaluator goes to the chief, whose checkpoints it reads.
/// @throws ConfigError if there are too few slots or ports.
[[nodiscard]] inline std::vector<Host> place_tasks(std::vector<Host> hosts, const Headcount& count, int first_port) {
  place_workers(hosts, count.workers);
  std::erase_if(hosts, [](const Host& host) { return host.has_given_slots && host.slots == 0; });
  for (std::size_t server = 0; std::cmp_less(server, count.servers); ++server) {
    hosts[hosts.size() - 1 - (server % hosts.size())].tasks.push_back({Role::parameter_server, server});
  }
  if (count.has_evaluator) hosts.front().tasks.push_back({Role::evaluator});
  std::erase_if(hosts, [](const Host& host) { return host.tasks.empty(); });
  for (Host& host : hosts) {
    const auto here = static_cast<int>(host.tasks.size());
    if (first_port + here - 1 > UINT16_MAX) throw ConfigError{text("--port leaves no room for ", here, " processes")};
    for (int at = 0; at < here; ++at) {
      host.ports.push_back(static_cast<std::uint16_t>(first_port == 0 ? 0 : first_port + at));
    }
  }
  return hosts;
}

}  // namespace lockstep::detail::launcher
