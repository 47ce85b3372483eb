// What the user has asked the launcher for.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/launch/hosts.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/task_id.hpp>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

struct LaunchOptions {
  enum class Task : std::uint8_t { run, dry_run, doctor, help };

  Task task = Task::run;
  std::vector<Host> hosts{};  ///< With their tasks placed.
  /// The cluster variable that listed `hosts`, whose names and ports must then work as they are. Empty if flags did.
  std::string hosts_source{};
  std::vector<std::string> command{};
  VariableMap forwarded{};
  bool copies = false;
  bool watches = false;
  std::string output_folder{};
  int max_restarts = 0;
  int min_workers = 0;  ///< 0 if the job is not elastic.
  Duration grace = std::chrono::seconds{30};
  Duration connect_timeout = std::chrono::seconds{7};
  Duration liveness_timeout = std::chrono::seconds{10};
  std::vector<std::string> ssh{"ssh"};
  double model_bytes = 100e6;
  /// A program that calls `run_launcher`. It is started on each host as the agent.
  std::string agent = "/proc/self/exe";

  [[nodiscard]] std::size_t count(Role role) const {
    std::ptrdiff_t sum = 0;
    for (const Host& host : hosts) sum += std::ranges::count(host.tasks, role, &TaskId::role);
    return static_cast<std::size_t>(sum);
  }
};

}  // namespace lockstep::detail::launcher
