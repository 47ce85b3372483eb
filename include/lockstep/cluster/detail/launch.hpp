// From what a launcher says, which is a rank and a size but no list of addresses, to a roster.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/error.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// How many ports the chief may try where nobody has reserved one.
inline constexpr int kChiefPortRange = 8;
/// The chief's host when all workers share one. Unlike that host's name, it always resolves.
inline constexpr const char* kSameHost = "127.0.0.1";

/// What a launcher tells one of its processes.
struct Launch {
  std::string source{};
  int rank = 0;
  int size = 1;
  std::string job{};
  std::vector<std::string> hosts{};  ///< By rank, for messages; empty if they are not known.
  Address chief = Address();         ///< As much as is known. A port of 0 is derived from `job`.
  int chief_ports = 1;
  bool may_span_hosts = false;  ///< As in `Roster`.
  std::string no_chief{};       ///< The error if the chief's host is empty and LOCKSTEP_CHIEF gives none.
};

/// A launch with the rank and size in these variables. @throws ConfigError, with `advice` if one is missing.
[[nodiscard]] inline Launch read_launch(const Variables& variables, std::string source, const char* rank,
                                        const char* size, std::string_view advice) {
  variables.require({rank, size}, advice);
  Launch launch{.source = std::move(source)};
  launch.size = variables.number(size, 1, kMaxWorkers);
  launch.rank = variables.number(rank, 0, kMaxWorkers);
  if (launch.rank >= launch.size) {
    throw ConfigError{text(rank, " is ", launch.rank, ", but ", size, " is ", launch.size, ", so ranks go from 0 to ",
                           launch.size - 1)};
  }
  return launch;
}

/// Whether the variable `local_size`, which counts the processes on this host, counts all of `launch`.
[[nodiscard]] inline bool is_on_one_host(const Launch& launch, const Variables& variables, const char* local_size) {
  return parse_whole_number(variables.get(local_size)) == launch.size;
}

/// The first of the job's `kChiefPortRange` ports. All lie from 20000 to 29215: below Linux's ephemeral ports,
/// Kubernetes' node ports and PyTorch's defaults. Builds must agree on it, so it is FNV-1a and not `std::hash`.
[[nodiscard]] inline std::uint16_t derived_port(std::string_view job) {
  std::uint32_t digest = 2166136261U;
  for (const char letter : job) digest = (digest ^ static_cast<std::uint8_t>(letter)) * 16777619U;
  return static_cast<std::uint16_t>(20000U + ((digest % 1152U) * kChiefPortRange));
}

/// `launch`, with as much of the chief's address replaced as `raw`, the text of LOCKSTEP_CHIEF, gives.
[[nodiscard]] inline Launch with_chief(Launch launch, std::string_view raw) {
  if (raw.empty()) return launch;
  const Address given = parse_partial_address(raw, "LOCKSTEP_CHIEF");
  if (!given.host.empty()) launch.chief.host = given.host;
  if (given.port != 0) {
    launch.chief.port = given.port;
    launch.chief_ports = 1;
  }
  return launch;
}

/// @throws ConfigError if there are several workers and the chief's host is not known.
[[nodiscard]] inline Roster roster_from_launch(const Launch& launch) {
  Roster roster{.rank = launch.rank, .source = launch.source, .job = launch.job};
  if (launch.chief.host.empty()) {
    if (launch.size == 1) return roster;
    throw ConfigError{launch.no_chief};
  }
  for (const std::string& host : launch.hosts) roster.addresses.push_back({host, 0});
  roster.addresses.resize(static_cast<std::size_t>(launch.size));
  roster.addresses.front() = launch.chief;
  roster.chief_ports = launch.chief_ports;
  roster.may_span_hosts = launch.may_span_hosts;
  if (launch.chief.port == 0) {
    roster.addresses.front().port = derived_port(launch.job);
    // Without an identity workers cannot tell two chiefs apart, so a second run had better find its port busy.
    roster.chief_ports = launch.job.empty() ? 1 : kChiefPortRange;
  }
  return roster;
}

}  // namespace lockstep::detail
