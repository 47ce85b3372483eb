// A job's hosts, and the placement of tasks on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/task_id.hpp"

namespace launcher {

inline constexpr std::size_t kMaxHosts = 1024;
inline constexpr int kMaxSlots = 1024;

/// One machine of a job, and the tasks that are placed on it.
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
[[nodiscard]] std::vector<std::string> split(std::string_view raw, std::string_view separators);

/// How many tasks of each role are asked for.
struct TaskCounts {
  std::optional<int> workers{};  ///< Nothing for one in each slot.
  int servers = 0;
  bool has_evaluator = false;
};

/// The hosts that get tasks, each with as many `ports`. Only workers take slots. The ps tasks go round the hosts from
/// the last, which has the fewest workers, and the evaluator goes to the chief, whose checkpoints it reads.
/// @throws ConfigError if there are too few slots or ports.
[[nodiscard]] std::vector<Host> place_tasks(std::vector<Host> hosts, const TaskCounts& count, int first_port);

}  // namespace launcher
