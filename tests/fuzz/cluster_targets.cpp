// Arbitrary text for the parsers of a cluster's description. Any exception but a `ConfigError` ends the run.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/cluster/detail/slurm_lists.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fuzz/targets.hpp"

namespace lockstep::fuzz {
namespace {

using namespace detail;

/// What `parse` returns, or nothing if it refuses its input.
template <class Parse>
auto accepted(const Parse& parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const ConfigError& error) {
    require(*error.what() != '\0', "a refusal gives a reason");
    return std::nullopt;
  }
}

void check_address(const Address& address) {
  require(address.host.size() <= kMaxHostBytes, "a host is no longer than DNS allows");
  require(address.host.empty() || is_host_name(address.host) || looks_like_ipv6(address.host), "a host is a host");
  if (address.host.empty() || address.port == 0) return;
  require(accepted([&] { return parse_address(address.to_string(), "again"); }) == address,
          "an address reads back as it prints");
}

void check_cluster(const Cluster& cluster) {
  require(cluster.size() >= 1 && std::cmp_less_equal(cluster.size(), kMaxWorkers), "the size is within the limit");
  require(cluster.rank() >= 0 && (cluster.role() != Role::worker || cluster.rank() < cluster.size()),
          "a worker's rank is in its cluster");
  require(!cluster.source().empty() && cluster.job().size() <= kMaxJobBytes, "it has a source and a short identity");
  if (cluster.addresses().empty()) return;
  const Address& chief = cluster.addresses().front();
  const int ports = roster_of(cluster).chief_ports;
  require(!chief.host.empty() && chief.port != 0, "the chief's address is whole");
  require(ports >= 1 && chief.port + ports - 1 <= UINT16_MAX, "all the chief's ports exist");
  std::set<std::string> seen;
  for (const Address& address : cluster.addresses()) {
    check_address(address);
    require(address.port == 0 || seen.insert(address.to_string()).second, "no two workers have one address");
  }
}

}  // namespace

/// The input is NAME=value entries, each after a backquote. A name may also be a file's path.
void cluster(std::string_view input) {
  std::map<std::string_view, std::string_view> entries;
  for (const std::string_view entry : split(input, '`')) {
    const std::string_view name = entry.substr(0, entry.find('='));
    const std::string_view value = entry.substr(std::min(name.size() + 1, entry.size()));
    entries[name] = value;
    if (name != "ADDRESS") continue;
    if (const auto whole = accepted([&] { return parse_address(value, name); })) check_address(*whole);
    if (const auto partial = accepted([&] { return parse_partial_address(value, name); })) check_address(*partial);
  }
  const auto look_up = [&entries](std::string_view name) -> std::optional<std::string> {
    const auto entry = entries.find(name);
    if (entry == entries.end()) return std::nullopt;
    return std::string{entry->second};
  };
  if (const auto found = accepted([&] { return cluster_of(roster_from_sources(look_up, look_up)); }))
    check_cluster(*found);
}

void node_list(std::string_view input) {
  if (const auto nodes = accepted([&] { return expand_node_list(input, "nodes"); })) {
    require(!nodes->empty() && nodes->size() <= kMaxWorkers, "the number of nodes is within the limit");
    std::string plain;
    for (const std::string& node : *nodes) {
      require(is_host_name(node) && node.size() <= kMaxHostBytes, "a node is a host");
      plain += node + ',';
    }
    require(accepted([&] { return expand_node_list(plain, "again"); }) == nodes, "an expanded list stays as it is");
  }
  if (const auto counts = accepted([&] { return expand_task_counts(input, "tasks"); })) {
    require(std::ranges::all_of(*counts, [](int count) { return count >= 0; }), "no count is negative");
    require(counts->size() <= kMaxWorkers &&
                std::cmp_less_equal(std::accumulate(counts->begin(), counts->end(), 0LL), kMaxWorkers),
            "the number of tasks is within the limit");
  }
}

}  // namespace lockstep::fuzz
