// All of lockstep-run, for a `main` to call.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <exception>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/agent.hpp>
#include <lockstep/launch/command_line.hpp>
#include <lockstep/launch/console.hpp>
#include <lockstep/launch/doctor.hpp>
#include <lockstep/launch/roll.hpp>
#include <lockstep/launch/supervisor.hpp>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

[[nodiscard]] inline int carry_out(const LaunchOptions& options) {
  using enum LaunchOptions::Task;
  if (options.task == help) return write_all(STDOUT_FILENO, kUsage) == 0 ? 0 : 1;
  if (options.task == dry_run) return write_all(STDOUT_FILENO, commands_by_hand(options)) == 0 ? 0 : 1;
  lift_file_limit();
  Console console;
  int status = 1;
  try {
    status = options.task == doctor ? Doctor{options, console}.run() : supervise(options, console);
  } catch (const std::exception& error) {
    console.say(cause_of(error));
  }
  console.finish();
  return status == 0 && console.has_lost_output() ? 1 : status;
}

/// Does what `arguments` say, which lack the program's name, and gives the exit status. It takes over the process and
/// its signals, and starts the same program again as the agent on each host, so `main` must call nothing before it.
[[nodiscard]] inline int run_launcher(const std::vector<std::string>& arguments) {
  // Or a pipe of ours would take the place of a stream that the caller has closed.
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  try {
    const std::string first = arguments.empty() ? "" : arguments.front();
    if (first == "--agent-version") return write_all(STDOUT_FILENO, kGreeting);
    if (first == "--agent") run_agent(arguments.size() > 1 ? arguments[1] : "");
    return carry_out(CommandLine::parse(arguments, own_variables()));
  } catch (const std::exception& error) {
    static_cast<void>(write_all(STDERR_FILENO, text("lockstep-run: ", cause_of(error), "\n")));
    return dynamic_cast<const ConfigError*>(&error) == nullptr ? 1 : 2;
  }
}

}  // namespace lockstep::detail::launcher
