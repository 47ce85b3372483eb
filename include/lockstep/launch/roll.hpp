// The variables that tell a worker its place in the job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/launch.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/lines.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/ssh.hpp>
#include <lockstep/launch/this_host.hpp>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

struct Seat {
  std::size_t host = 0;
  std::size_t local_rank = 0;
  Address address = Address();
};

/// Every worker's seat, by rank.
class Roll {
 public:
  /// `min_workers` is 0 if the job is not elastic.
  explicit Roll(int min_workers) : min_workers_{min_workers} {}

  /// Gives the next rank a port on `host`, which the others dial as `address`.
  void add(std::size_t host, const std::string& address, std::uint16_t port) {
    const bool has_neighbour = !seats_.empty() && seats_.back().host == host;
    seats_.push_back({host, has_neighbour ? seats_.back().local_rank + 1 : 0, {address, port}});
    listed_ += text(listed_.empty() ? "\"" : ", \"", seats_.back().address.to_string(), "\"");
  }

  [[nodiscard]] const std::vector<Seat>& seats() const noexcept { return seats_; }

  /// Both descriptions give the same addresses, so a program may read either. The worker calls `contact` to join.
  [[nodiscard]] VariableMap variables(std::size_t rank, std::size_t contact = 0) const {
    const Address& own = seats_[rank].address;
    VariableMap variables{{"LOCKSTEP_RANK", text(rank)},
                          {"LOCKSTEP_WORLD_SIZE", text(seats_.size())},
                          {"LOCKSTEP_LOCAL_RANK", text(seats_[rank].local_rank)},
                          {"LOCKSTEP_CHIEF", seats_[contact].address.to_string()},
                          {"LOCKSTEP_BIND", text(":", own.port)},
                          {"LOCKSTEP_ADVERTISE", own.to_string()},
                          {"TF_CONFIG", ""}};
    if (min_workers_ > 0) variables["LOCKSTEP_MIN_WORKERS"] = text(min_workers_);
    if (listed_.size() <= kMostListedBytes) {
      variables["TF_CONFIG"] =
          text(R"({"cluster": {"worker": [)", listed_, R"(]}, "task": {"type": "worker", "index": )", rank, "}}");
    }
    return variables;
  }

 private:
  /// Linux refuses a variable of more than 128 KiB.
  static constexpr std::size_t kMostListedBytes = 130'000;

  int min_workers_;
  std::vector<Seat> seats_;
  std::string listed_;
};

/// What to type on each host, in a POSIX shell, to start the job by hand. It holds no secret and no forwarded value.
[[nodiscard]] inline std::string commands_by_hand(const LaunchOptions& options) {
  const std::uint16_t first_port = derived_port(random_hex(8));
  Roll roll{options.min_workers};
  for (std::size_t index = 0; index < options.hosts.size(); ++index) {
    const Host& host = options.hosts[index];
    const std::string name = is_loopback_name(host.name) ? this_system().nodename : host.name;
    for (std::size_t at = 0; at < host.ports.size(); ++at) {
      roll.add(index, options.hosts.size() == 1 ? kSameHost : name,
               static_cast<std::uint16_t>(host.ports[at] == 0 ? first_port + at : host.ports[at]));
    }
  }
  std::string out = "# First export the same LOCKSTEP_SECRET in each shell; `openssl rand -hex 32` makes one.\n";
  for (const auto& variable : options.forwarded) out += text("# Export ", harmless(variable.first), " there too.\n");
  if (options.copies) out += "# Copy the program to each host.\n";
  for (std::size_t rank = 0; rank < roll.seats().size(); ++rank) {
    const Seat& seat = roll.seats()[rank];
    const Host& host = options.hosts[seat.host];
    if (seat.local_rank == 0)
      out += text("\n# On ", destination_of(host), ":\ncd ", shell_word(working_folder()), "\n");
    for (const auto& [name, value] : roll.variables(rank)) out += text(name, "=", shell_word(value), " ");
    for (const std::string& word : options.command) out += shell_word(word) + " ";
    out += seat.local_rank + 1 == host.ports.size() ? "&\nwait\n" : "&\n";
  }
  return out;
}

}  // namespace lockstep::detail::launcher
