// Finds, for each host, an address at which all hosts reach its workers' ports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/probe.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/remote/agents.hpp"

namespace launcher {

/// The probes between all hosts that are ready, and the address that they give each host. The name that ssh knows a
/// host by may be an alias, "localhost", or unknown to the other hosts. So the addresses that the ssh connections
/// really use are tried as well, unless `takes_names_only`.
class Routes {
 public:
  struct Call {
    std::size_t from = 0;
    std::size_t to = 0;
    std::string address{};
    std::uint16_t port = 0;
    std::optional<ProbeResult> result{};

    [[nodiscard]] bool has_failed() const { return result && !result->is_good(); }
  };

  Routes(Agents& agents, bool takes_names_only);

  /// Waits until each host's address is settled or, if `is_thorough`, for every call. @throws Interrupted.
  void await(bool is_thorough);

  /// The first candidate at which no call has failed; empty if there is none.
  [[nodiscard]] std::string address(std::size_t to) const;

  /// What came of `from` calling `to` by the name that the user gave, or else by its first address.
  [[nodiscard]] const Call& first_call(std::size_t from, std::size_t to) const;

  /// If `to` has no `address`: the failures at the candidate that came closest, at most one for each caller.
  [[nodiscard]] std::vector<Call> failures(std::size_t to) const;

  /// The cause and the fix of a call that failed.
  [[nodiscard]] std::string explain(const Call& failed) const;

 private:
  /// In a larger job, each host's first port stands for all.
  static constexpr std::size_t kMaxPortsTried = 64;
  static constexpr std::size_t kMaxCandidates = 4;

  [[nodiscard]] std::vector<std::string> candidates_for(std::size_t to) const;

  /// From its own host too, whose other workers will use that address.
  void call(std::size_t to, const std::string& address, std::uint16_t port);
  [[nodiscard]] bool is_settled(bool is_thorough) const;

  Agents* agents_;
  std::vector<std::vector<std::string>> candidates_;
  std::vector<std::vector<Call>> calls_;  ///< By the host that is called.
};

}  // namespace launcher
