// Starting processes, and ending whatever is left.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace launcher {

using VariableMap = std::map<std::string, std::string>;

[[nodiscard]] VariableMap own_variables();

/// The limit on open files that this process started with, which is what its children get. The first call lifts its
/// own.
rlimit lift_file_limit();

/// The description of a child process.
struct SpawnOptions {
  std::string path{};
  std::vector<std::string> arguments{};
  VariableMap variables{};
  std::array<int, 3> streams{};
  /// ssh or an agent, which must outlast the workers' grace even where a scheduler signals every process of the job. It
  /// ignores SIGINT, SIGTERM and SIGUSR1, has a session of its own, and gets SIGHUP when its parent dies. Any other
  /// child has a process group of its own, and gets SIGKILL.
  bool is_link = false;
};

[[nodiscard]] std::vector<char*> pointers_to(std::vector<std::string>& strings);

/// Starts a child that inherits nothing of how signals are handled here. @throws Error if the program cannot be run.
[[nodiscard]] pid_t spawn(SpawnOptions plan);

/// Kills all descendants of a subreaper. Those that have left their session come to it as their parents die.
void kill_descendants();

}  // namespace launcher
