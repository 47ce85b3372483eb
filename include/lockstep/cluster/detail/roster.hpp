// What every description of a cluster comes down to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/role.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

inline constexpr std::size_t kMaxWorkers = 4096;
inline constexpr std::size_t kMaxJobBytes = 255;

enum class Evaluators : std::uint8_t { unlisted, cannot_be_listed, listed };

/// The contents of a `Cluster`.
struct Roster {
  /// By rank. The chief's is whole. Another's port is 0 if that worker picks its own and announces it when it joins,
  /// and its host is then only a name for messages, or empty.
  std::vector<Address> addresses{};
  int rank = 0;  ///< Among the tasks of its own role.
  Role role = Role::worker;
  std::string source = "no cluster variable is set";
  /// What tells this run from any other, if its launcher says. Workers whose texts differ do not join each other.
  std::string job{};
  /// Where nobody has reserved the chief's port, it takes the first free one of this many from there on.
  int chief_ports = 1;
  /// Above 0 for a group of an elastic job, whose workers have their ports already.
  std::uint32_t generation = 0;
  std::vector<Address> servers{};  ///< The `ps` tasks.
  /// Above 0 under `ParameterServer`, where `addresses` has the `ps` tasks too, from here on.
  std::size_t first_server = 0;
  Evaluators evaluators = Evaluators::unlisted;
  /// A launcher may give the chief its own address as "localhost", and the other hosts its name.
  bool may_span_hosts = false;

  /// A lone worker does only for an evaluator.
  [[nodiscard]] bool needs_port() const noexcept { return addresses.size() > 1 || evaluators != Evaluators::unlisted; }
};

}  // namespace lockstep::detail
