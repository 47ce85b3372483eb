// The agent: a process on each host, the launcher's own too, that runs the workers. It ends with the launcher.
#pragma once

#include <string>

namespace launcher {

/// The main function of an agent. It runs as a parent and a child, each of which cleans up if the other is
/// killed. `uploaded` is the file that it came in, if that is to go.
[[noreturn]] void run_agent(const std::string& uploaded);

}  // namespace launcher
