// Logging in again to a host whose agent still runs.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "launcher/agent/protocol.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/options/options.hpp"
#include "launcher/remote/link_process.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

/// The retry loop of one outage. It starts one fresh ssh after another, since those do not wait for the back-off that
/// the old connection's TCP has built up.
class Reconnector {
 public:
  Reconnector(const Host& host, const LaunchOptions& options, AgentAddress agent);

  /// Whether a login has found that the agent no longer runs.
  [[nodiscard]] bool is_agent_gone() const noexcept { return is_agent_gone_; }

  /// As `LinkProcess::last_words`, of the last ssh that has failed.
  [[nodiscard]] const std::string& last_words() const noexcept { return last_words_; }

  void watch(PollSet& poll_set) const;

  /// Gives an ssh on which the agent has greeted, once there is one.
  [[nodiscard]] std::unique_ptr<LinkProcess> advance(TimePoint now);

 private:
  static constexpr std::chrono::seconds kPause{1};
  /// After a refused key, or with no agent there. Quicker tries would not help, and could get this host banned.
  static constexpr std::chrono::seconds kLongPause{30};

  void start(TimePoint now);

  const Host* host_;
  const LaunchOptions* options_;
  AgentAddress agent_;
  std::unique_ptr<LinkProcess> ssh_;
  TimePoint due_;  ///< When `ssh_` is given up, or the next is started.
  std::string last_words_;
  bool is_agent_gone_ = false;
};

}  // namespace launcher
