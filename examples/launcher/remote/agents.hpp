// The agents of all hosts, for one attempt at a job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/console/console.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/options/options.hpp"
#include "launcher/remote/host_link.hpp"

namespace launcher {

/// Thrown by a signal that comes before any worker has started.
struct Interrupted {};

/// @throws Error if something that must be sent cannot be read.
[[nodiscard]] UploadSet open_uploads(const LaunchOptions& options);

/// Why a host cannot run the program, with the fix; empty if it can.
[[nodiscard]] std::string program_problem(const Host& host, const HostInfo& info);

/// The `HostLink`s to all hosts, and the event loop over them.
class Agents {
 public:
  struct Received {
    std::size_t host;
    Packet packet;
  };

  /// Starts to connect to all hosts at once. `former_agents` are the `agent_folders` of the attempt before, if any.
  Agents(const LaunchOptions& options, const UploadSet& uploads, Console& console,
         std::vector<std::string> former_agents = {});

  /// Starts a new agent on a host that was ready once. It takes `ports`, and answers no probes on them.
  void restart_agent(std::size_t index, std::vector<std::uint16_t> ports);
  [[nodiscard]] std::size_t size() const noexcept { return links_.size(); }
  [[nodiscard]] const Host& host(std::size_t index) const { return links_[index]->host(); }
  [[nodiscard]] const std::string& problem(std::size_t index) const { return links_[index]->problem(); }
  [[nodiscard]] bool is_ready(std::size_t index) const { return info_[index] && problem(index).empty(); }
  [[nodiscard]] const HostLink& link(std::size_t index) const { return *links_[index]; }
  [[nodiscard]] const HostInfo& info(std::size_t index) const { return info_[index].value(); }
  /// What tells a host's ports from whatever else might answer.
  [[nodiscard]] std::string token(std::size_t index) const { return text(token_, 10000 + index); }

  /// For each host, the folder of the last agent that was ready there. One that was out of reach may still run.
  [[nodiscard]] const std::vector<std::string>& agent_folders() const noexcept { return agent_folders_; }

  /// For each host whose program is not that of the first of its architecture, a message with the cures.
  [[nodiscard]] std::vector<std::string> program_differences() const;

  void send(std::size_t index, Packet packet);
  void send_to_all(const Packet& packet);

  /// One iteration of the event loop. It waits for a tenth of a second at most.
  [[nodiscard]] std::vector<Received> poll();

  /// The same while no worker runs, when a signal ends the launcher. @throws Interrupted.
  std::vector<Received> poll_idle();

  /// Returns when each host is ready or has a problem; if `fails_fast`, a second after the first problem.
  void await_ready(bool fails_fast);

  /// Hangs up, and waits a while for each agent to kill what is left and remove its files.
  void disconnect();

 private:
  /// When the launcher itself is cut off, all hosts are out of reach at once.
  static constexpr std::size_t kMaxOutagesShown = 8;

  void note(std::size_t index, const Packet& packet);

  /// A remote worker runs in the launcher's folder, or else at the same place under its own home, or else there.
  [[nodiscard]] static std::vector<std::string> folders_for(const Host& host);
  [[nodiscard]] std::unique_ptr<HostLink> connect(std::size_t index, std::vector<std::uint16_t> ports,
                                                  std::string token) const;

  const LaunchOptions* options_;
  const UploadSet* uploads_;
  Console* console_;
  std::string token_ = random_hex(8);
  std::vector<std::unique_ptr<HostLink>> links_;
  std::vector<std::optional<HostInfo>> info_;
  std::vector<std::int64_t> pending_credit_;
  std::vector<std::string> agent_folders_;
};

}  // namespace launcher
