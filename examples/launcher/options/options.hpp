// What the user has asked the launcher for.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/system/process.hpp"

namespace launcher {

/// The workers never get it, since they get a fresh LOCKSTEP_SECRET.
inline constexpr const char* kSecretFileVariable = "LOCKSTEP_SECRET_FILE";

/// The parsed command line.
struct LaunchOptions {
  enum class Task : std::uint8_t { run, dry_run, doctor, help };

  Task task = Task::run;
  std::vector<Host> hosts{};  ///< With their tasks placed.
  /// The cluster variable that listed `hosts`, whose names and ports must then work as they are. Empty if flags did.
  std::string hosts_source{};
  std::vector<std::string> command{};
  VariableMap forwarded{};
  bool copies = false;
  bool allows_different_programs = false;
  bool are_independent = false;  ///< The workers need not join one job.
  bool watches = false;
  std::string output_folder{};
  int max_restarts = 0;
  int min_workers = 0;  ///< 0 if the job is not elastic.
  Duration grace = std::chrono::seconds{30};
  Duration connect_timeout = std::chrono::seconds{7};
  Duration liveness_timeout{};  ///< As the workers take it from their variables, like the next.
  Duration join_timeout{};
  std::vector<std::string> ssh{"ssh"};
  double model_bytes = 100e6;
  std::vector<double> step_seconds{};  ///< None, one for all hosts, or one for each.
  /// The program that is started on each host as the agent.
  std::string agent = "/proc/self/exe";

  [[nodiscard]] std::size_t count(Role role) const;
  [[nodiscard]] Duration login_limit() const { return (4 * connect_timeout) + std::chrono::seconds{2}; }

  /// How long a host may be out of reach: never less than its workers would bear by themselves.
  [[nodiscard]] Duration outage_limit() const;
};

}  // namespace launcher
