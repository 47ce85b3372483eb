#include "launcher/remote/ssh.hpp"

#include <array>
#include <chrono>

#include "launcher/library.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {
namespace {

constexpr std::string_view kKeyRefused = "Permission denied (";
constexpr std::string_view kKeysRefused = "Too many authentication";

}  // namespace

std::string destination_of(const Host& host) { return host.user.empty() ? host.name : text(host.user, "@", host.name); }

std::vector<std::string> ssh_command(const Host& host, const LaunchOptions& options, Login login) {
  std::vector<std::string> command = options.ssh;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(options.connect_timeout).count();
  command.insert(command.end(),
                 {"-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none", "-o", text("ConnectTimeout=", seconds)});
  // How long an outage may last is the launcher's decision. A shared connection would be the one that is stuck.
  command.insert(command.end(), {"-o", "ServerAliveInterval=0"});
  if (login == Login::later) command.insert(command.end(), {"-o", "ControlPath=none"});
  if (host.ssh_port != 0) command.insert(command.end(), {"-p", text(host.ssh_port)});
  command.insert(command.end(), {"--", destination_of(host), "exec /bin/sh"});
  return command;
}

std::string bootstrap_script(std::size_t agent_bytes) {
  return text("{ bytes=", agent_bytes, " machine=", shell_word(this_system().machine),
              " greeting=", shell_word(trimmed(kGreeting)), " request=", shell_word(trimmed(kSendAgent)), R"sh(
file= why="no folder there lets it run"
trap 'rm -f "$file"' EXIT
trap exit HUP PIPE TERM
if [ "$(uname -s) $(uname -m)" = "Linux $machine" ]; then
  for folder in "${TMPDIR:-/tmp}" /tmp "$HOME" /dev/shm; do
    file=$(mktemp "$folder/lockstep-run.XXXXXX" 2>/dev/null) && chmod 700 "$file" && [ -x "$file" ] && break
    rm -f "$file"
    file=
  done
else
  why="it is for Linux $machine, and that host is $(uname -s) $(uname -m)"
fi
if [ -n "$file" ]; then
  echo "$request"
  limit=
  command -v timeout >/dev/null && limit="timeout 600"
  $limit head -c "$bytes" >"$file" || exit
  why=$("$file" --agent-version 2>&1 </dev/null) && [ "$why" = "$greeting" ] && exec "$file" --agent "$file"
  rm -f "$file"
fi
PATH=$PATH:$HOME/.local/bin:$HOME/bin:/usr/local/bin
[ "$(lockstep-run --agent-version 2>/dev/null </dev/null)" = "$greeting" ] && exec lockstep-run --agent
echo "this lockstep-run cannot run there:" $why >&2
exit 1
}
)sh");
}

std::string attach_script(const AgentAddress& agent) {
  // The agent's file has been removed, but its process still has it. The test rules out a stranger with that pid.
  const std::string process = text("/proc/", agent.pid);
  const std::string folder = shell_word(agent.folder);
  return text("{ [ ", process, "/fd/", agent.descriptor, " -ef ", folder, " ] && exec ", process, "/exe --attach ",
              folder, "\necho ", shell_word(trimmed(kAgentIsGone)), "\nexit 1\n}\n");
}

bool has_refused_key(std::string_view errors) {
  return errors.find(kKeyRefused) != std::string_view::npos || errors.find(kKeysRefused) != std::string_view::npos;
}

std::string explain_ssh_failure(const Host& host, std::string_view errors) {
  struct Known {
    std::string_view sign;
    std::string_view cause;
    std::string fix;
  };
  const std::string target = text(host.ssh_port == 0 ? "" : text("-p ", host.ssh_port, " "), destination_of(host));
  const std::array<Known, 9> known{
      {{"cannot run there", "the launcher's agent does not start",
        "Build this release of lockstep-run on that host, and put it in /usr/local/bin or ~/.local/bin."},
       {"Could not resolve", "no such host name",
        "Check its spelling, or use its IP address, which `ip address` shows there."},
       {"HAS CHANGED", "its host key has changed",
        text("If you know why, run `ssh-keygen -R ", host.name, "`, and then `ssh ", target, "` once.")},
       {"Host key verification", "its host key is not known yet", text("Run `ssh ", target, "` once, and accept it.")},
       {kKeyRefused, "it refused your key",
        text("Run `ssh-copy-id ", target, "`. A key with a passphrase needs `ssh-add`; another user is user@host.")},
       {kKeysRefused, "it refused your keys",
        "Name the right one with IdentityFile and IdentitiesOnly in ~/.ssh/config."},
       {"Connection refused", "nothing listens on its ssh port",
        "Install and start openssh-server there, or open that port in its firewall."},
       {"timed out", "its ssh port does not answer",
        "Check that it is awake, and that no firewall blocks that port. On a slow network, raise --connect-timeout."},
       {"No route to host", "there is no route to it",
        "Check that it is on and in this network, and that no firewall blocks its ssh port."}}};
  const std::vector<std::string> lines = split(errors, "\r\n");
  for (const Known& each : known) {
    for (const std::string& line : lines) {
      if (line.find(each.sign) != std::string::npos) return text(each.cause, " (", trimmed(line), "). ", each.fix);
    }
  }
  return text("ssh ended", lines.empty() ? "" : text(" (", trimmed(lines.back()), ")"), ". Check that `ssh ", target,
              " true` works without a question.");
}

}  // namespace launcher
