// The checks that all descriptions of a cluster share.
#pragma once

#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/core/error.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// @throws ConfigError that starts with `origin`, unless a cluster can have `count` workers.
inline void check_worker_count(std::size_t count, std::string_view origin) {
  if (count < 1 || count > kMaxWorkers) {
    throw ConfigError{text(origin, " lists ", counted(count, "worker"), ", but a cluster has 1 to ", kMaxWorkers)};
  }
}

/// @throws ConfigError unless `rank`, which was given in code, is one of `size`.
inline void check_rank(int rank, int size) {
  if (rank < 0 || rank >= size) {
    throw ConfigError{text("Cluster: the rank is ", rank, ", but with ", counted(size, "worker"),
                           " it must be from 0 to ", size - 1)};
  }
}

/// `job`, as a run's identity. @throws ConfigError that starts with `origin`, if it is too long.
[[nodiscard]] inline std::string checked_job(std::string_view job, std::string_view origin) {
  if (job.size() > kMaxJobBytes) {
    throw ConfigError{text(origin, " is ", job.size(), " bytes long, but the limit is ", kMaxJobBytes)};
  }
  return std::string{job};
}

/// Reads the addresses of one description, and refuses one that it has read before.
class AddressReader {
 public:
  /// `origin` starts every message.
  explicit AddressReader(std::string origin) : origin_{std::move(origin)} {}

  /// `place` says where in the description `raw` stands.
  [[nodiscard]] Address read(std::string_view raw, const std::string& place) {
    Address address = parse_address(raw, text(origin_, ": ", place));
    const auto [entry, is_new] = places_.emplace(address.to_string(), place);
    if (!is_new) {
      throw ConfigError{text(origin_, ": ", entry->second, " and ", place, " are both ", entry->first,
                             "; processes on one host need different ports")};
    }
    return address;
  }

 private:
  std::string origin_;
  std::map<std::string, std::string> places_;
};

/// The roster of a cluster that is built in code.
[[nodiscard]] inline Roster roster_from_list(const std::vector<std::string>& workers, int rank) {
  check_worker_count(workers.size(), "Cluster");
  check_rank(rank, static_cast<int>(workers.size()));
  Roster roster{.rank = rank, .source = "code"};
  AddressReader reader{"Cluster"};
  for (const std::string& worker : workers) {
    roster.addresses.push_back(reader.read(worker, text("workers[", roster.addresses.size(), "]")));
  }
  return roster;
}

}  // namespace lockstep::detail
