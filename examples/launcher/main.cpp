// lockstep-run: starts the workers of a job, here or over ssh, and watches them. See docs/running.md.
#include <fcntl.h>
#include <unistd.h>

#include <exception>
#include <string>
#include <vector>

#include "launcher/agent/agent.hpp"
#include "launcher/agent/agent_socket.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/console/console.hpp"
#include "launcher/doctor/doctor.hpp"
#include "launcher/job/supervisor.hpp"
#include "launcher/job/task_environment.hpp"
#include "launcher/library.hpp"
#include "launcher/options/command_line.hpp"
#include "launcher/options/options.hpp"
#include "launcher/system/pipes.hpp"
#include "launcher/system/process.hpp"

namespace launcher {
namespace {

[[nodiscard]] int run_command(const LaunchOptions& options) {
  using enum LaunchOptions::Task;
  if (options.task == help) return write_blocking(STDOUT_FILENO, kUsage) == 0 ? 0 : 1;
  if (options.task == dry_run) return write_blocking(STDOUT_FILENO, dry_run_commands(options)) == 0 ? 0 : 1;
  lift_file_limit();
  Console console;
  int status = 1;
  try {
    status = options.task == doctor ? run_doctor(options, console) : supervise(options, console);
  } catch (const std::exception& error) {
    console.print_message(cause_of(error));
  }
  console.finish();
  return status == 0 && console.has_lost_output() ? 1 : status;
}

/// Gives the exit status. `arguments` lacks the program's name. With --agent, this is the agent of another launcher,
/// and with --attach a relay to one.
[[nodiscard]] int run_launcher(const std::vector<std::string>& arguments) {
  // Or a pipe of ours would take the place of a stream that the caller has closed.
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  try {
    const std::string first = arguments.empty() ? "" : arguments.front();
    if (first == "--agent-version") return write_blocking(STDOUT_FILENO, kGreeting);
    if (first == "--agent") run_agent(arguments.size() > 1 ? arguments[1] : "");
    if (first == "--attach" && arguments.size() == 2) run_relay(arguments[1]);
    return run_command(parse_command_line(arguments, own_variables()));
  } catch (const std::exception& error) {
    static_cast<void>(write_blocking(STDERR_FILENO, text("lockstep-run: ", cause_of(error), "\n")));
    return dynamic_cast<const ConfigError*>(&error) == nullptr ? 1 : 2;
  }
}

}  // namespace
}  // namespace launcher

// NOLINTNEXTLINE(bugprone-exception-escape): only if there is no memory for the arguments
int main(int argc, char** argv) { return launcher::run_launcher({argv + 1, argv + argc}); }
