// The variables that tell a task its place in the job.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/launch.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/lines.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/ssh.hpp>
#include <lockstep/launch/task_id.hpp>
#include <lockstep/launch/this_host.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

struct Seat {
  TaskId task{};
  std::size_t host = 0;
  std::size_t local_rank = 0;
  Address address = Address();  ///< As the others dial it.
};

/// Every task's seat, by rank: the workers, then the ps tasks, then the evaluator.
class Roll {
 public:
  Roll() = default;

  /// `min_workers` is 0 if the job is not elastic. @throws ConfigError if the job has roles and is too large for them.
  Roll(std::vector<Seat> seats, int min_workers) : seats_{std::move(seats)}, min_workers_{min_workers} {
    std::ranges::sort(seats_, {}, &Seat::task);
    for (const Seat& seat : seats_) {
      listed_ += seat.task.index > 0 ? ", " : text(listed_.empty() ? "\"" : "], \"", seat.task.type(), "\": [");
      listed_ += text("\"", seat.address.to_string(), "\"");
    }
    listed_ += "]";
    if (has_roles() && listed_.size() > kMostListedBytes) {
      throw ConfigError{text("--ps and --evaluator need TF_CONFIG, but the addresses of ", seats_.size(),
                             " tasks do not fit in a variable; use fewer, or shorter names for the hosts")};
    }
  }

  [[nodiscard]] const std::vector<Seat>& seats() const noexcept { return seats_; }

  /// Both descriptions give the same addresses, so a program may read either, but only TF_CONFIG can give roles. The
  /// worker calls `contact` to join.
  [[nodiscard]] VariableMap variables(std::size_t rank, std::size_t contact = 0) const {
    const Seat& own = seats_[rank];
    VariableMap variables{{"LOCKSTEP_LOCAL_RANK", text(own.local_rank)},
                          {"LOCKSTEP_BIND", text(":", own.address.port)},
                          {"LOCKSTEP_ADVERTISE", own.address.to_string()},
                          {"TF_CONFIG", ""}};
    if (!has_roles()) {
      variables["LOCKSTEP_RANK"] = text(rank);
      variables["LOCKSTEP_WORLD_SIZE"] = text(seats_.size());
      variables["LOCKSTEP_CHIEF"] = seats_[contact].address.to_string();
    }
    if (min_workers_ > 0) variables["LOCKSTEP_MIN_WORKERS"] = text(min_workers_);
    if (listed_.size() <= kMostListedBytes) {
      variables["TF_CONFIG"] = text(R"({"cluster": {)", listed_, R"(}, "task": {"type": ")", own.task.type(),
                                    R"(", "index": )", own.task.index, "}}");
    }
    return variables;
  }

  /// What a task must not inherit, since `Cluster::from_env` would take it before TF_CONFIG.
  [[nodiscard]] std::vector<std::string> variables_to_unset() const {
    if (!has_roles()) return {};
    return {"LOCKSTEP_RANK",
            "LOCKSTEP_WORLD_SIZE",
            "LOCKSTEP_CHIEF",
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_USE_AGENT_STORE",
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "PMI_RANK",
            "PMI_ID",
            "PMI_SIZE"};
  }

 private:
  /// Linux refuses a variable of more than 128 KiB.
  static constexpr std::size_t kMostListedBytes = 130'000;

  [[nodiscard]] bool has_roles() const { return seats_.back().task.role != Role::worker; }

  std::vector<Seat> seats_;
  int min_workers_ = 0;
  std::string listed_;  ///< The members of TF_CONFIG's "cluster".
};

/// Host by host, with no host asked: names are as typed, and ports are guessed.
[[nodiscard]] inline std::vector<Seat> unchecked_seats(const LaunchOptions& options) {
  const std::uint16_t first_port = derived_port(random_hex(8));
  std::vector<Seat> seats;
  for (std::size_t index = 0; index < options.hosts.size(); ++index) {
    const Host& host = options.hosts[index];
    const std::string name = is_loopback_name(host.name) ? this_system().nodename : host.name;
    for (std::size_t at = 0; at < host.ports.size(); ++at) {
      const auto port = static_cast<std::uint16_t>(host.ports[at] == 0 ? first_port + at : host.ports[at]);
      seats.push_back({host.tasks[at], index, at, {options.hosts.size() == 1 ? kSameHost : name, port}});
    }
  }
  return seats;
}

/// What to type on each host, in a POSIX shell, to start the job by hand. It holds no secret and no forwarded value.
[[nodiscard]] inline std::string commands_by_hand(const LaunchOptions& options) {
  const std::vector<Seat> seats = unchecked_seats(options);
  const Roll roll{seats, options.min_workers};
  std::string unset;
  for (const std::string& name : roll.variables_to_unset()) unset += " " + name;
  std::string out = "# First export the same LOCKSTEP_SECRET in each shell; `openssl rand -hex 32` makes one.\n";
  for (const auto& variable : options.forwarded) out += text("# Export ", harmless(variable.first), " there too.\n");
  if (options.copies) out += "# Copy the program to each host.\n";
  for (const Seat& seat : seats) {
    const Host& host = options.hosts[seat.host];
    if (seat.local_rank == 0) {
      out += text("\n# On ", destination_of(host), ":\ncd ", shell_word(working_folder()), "\n");
      if (!unset.empty()) out += text("unset", unset, "\n");
    }
    if (seat.task.role != Role::worker) out += text("# ", seat.task.title(), "\n");
    const auto rank = std::ranges::find(roll.seats(), seat.task, &Seat::task) - roll.seats().begin();
    for (const auto& [name, value] : roll.variables(static_cast<std::size_t>(rank)))
      out += text(name, "=", shell_word(value), " ");
    for (const std::string& word : options.command) out += shell_word(word) + " ";
    out += seat.local_rank + 1 == host.ports.size() ? "&\nwait\n" : "&\n";
  }
  return out;
}

}  // namespace lockstep::detail::launcher
