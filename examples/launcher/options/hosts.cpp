#include "launcher/options/hosts.hpp"

#include <algorithm>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <utility>

#include "launcher/library.hpp"

namespace launcher {

using lockstep::detail::check_worker_count;

namespace {

/// Ranks fill one host after another. Where no host says how many slots it has, `workers` are spread evenly.
/// @throws ConfigError if there are too few slots.
void place_workers(std::vector<Host>& hosts, std::optional<int> workers) {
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

}  // namespace

std::vector<std::string> split(std::string_view raw, std::string_view separators) {
  std::vector<std::string> parts;
  while (!raw.empty()) {
    const std::size_t end = std::min(raw.find_first_of(separators), raw.size());
    if (end > 0) parts.emplace_back(raw.substr(0, end));
    raw.remove_prefix(std::min(end + 1, raw.size()));
  }
  return parts;
}

std::vector<Host> place_tasks(std::vector<Host> hosts, const TaskCounts& count, int first_port) {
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

}  // namespace launcher
