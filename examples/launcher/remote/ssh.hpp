// Getting an agent onto a host that has only sshd and a shell, and saying why that failed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/options/options.hpp"

namespace launcher {

/// The script asks for the agent's file with this.
inline constexpr std::string_view kSendAgent = "lockstep-run: send the agent\n";

/// The answer of `attach_script` where the agent no longer runs.
inline constexpr std::string_view kAgentIsGone = "lockstep-run: the agent is gone\n";

enum class Login : std::uint8_t { first, later };

[[nodiscard]] std::string destination_of(const Host& host);

/// The login shell, which may be csh or fish, sees two plain words. All else goes over standard input. ssh takes the
/// first value of an option, so those in --ssh win.
[[nodiscard]] std::vector<std::string> ssh_command(const Host& host, const LaunchOptions& options, Login login);

/// One compound command, so that the shell has read all of it before it asks for the agent. Where that file cannot run,
/// a lockstep-run that is installed there will do.
[[nodiscard]] std::string bootstrap_script(std::size_t agent_bytes);

/// The script of a later login, which becomes a relay to the running agent.
[[nodiscard]] std::string attach_script(const AgentAddress& agent);

[[nodiscard]] bool has_refused_key(std::string_view errors);

/// The cause and the fix, from what ssh wrote before it ended.
[[nodiscard]] std::string explain_ssh_failure(const Host& host, std::string_view errors);

}  // namespace launcher
