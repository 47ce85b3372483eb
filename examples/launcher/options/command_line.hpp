// From lockstep-run's arguments to its options.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/options.hpp"
#include "launcher/system/process.hpp"

namespace launcher {

inline constexpr std::string_view kUsage = R"(Starts the workers of a lockstep job, here or over ssh, and watches them.

  lockstep-run [OPTION...] PROGRAM [ARGUMENT...]
  lockstep-run doctor [OPTION...] [PROGRAM]     checks the hosts and the links between them

  -n, -np N              the number of workers (default: one for each slot)
  --ps N                 also start N parameter servers; the job then outlives any worker but the chief
  --evaluator            also start an evaluator, on the chief's host
  -H, --hosts a:2,b:2    hosts, as [user@]host[:slots] (default: this machine)
  --hostfile FILE        the same from a file, with lines such as "a slots=2"
  -x NAME[=VALUE]        give the workers this variable; LOCKSTEP_ settings go by themselves
  --copy                 send PROGRAM to the other hosts first
  --allow-different-programs
                         start even if PROGRAM differs between hosts of one architecture
  --independent          the workers are separate jobs, as in a sweep, and need not join each other
  --dry-run              print each host's commands, and start nothing
  --watch                show a live table of the workers
  --output-dir DIR       also keep each worker's output, in DIR/RANK.out and DIR/RANK.err
  --max-restarts N       start a failed job again, up to N times (default: 0)
  --min-workers N        for an elastic program: go on with N or more workers, and replace lost ones
  --grace SECONDS        how long workers get to end after a signal (default: 30)
  --port N               workers listen from this port up on each host (default: any free ones)
  --ssh COMMAND          what to run for ssh, such as "ssh -p 2222 -i key"
  --connect-timeout S    how long ssh may take to reach a host (default: 7)
  --model-size SIZE      for doctor: float32 parameters, as 25M or 7B, or bytes, as 100MB (default: 25M)
  --step-time S[,S...]   for doctor: how long a worker computes in a step, on all hosts or on each

Example: lockstep-run -H localhost,desk,attic --copy --watch ./trainer --epochs 5
)";

/// `arguments` lacks the program's name. @throws ConfigError that names the mistake.
[[nodiscard]] LaunchOptions parse_command_line(std::vector<std::string> arguments, VariableMap variables);

}  // namespace launcher
