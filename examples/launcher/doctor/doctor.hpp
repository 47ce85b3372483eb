// `lockstep-run doctor`: checks each host and each link, and says how to fix what is wrong.
#pragma once

#include "launcher/console/console.hpp"
#include "launcher/options/options.hpp"

namespace launcher {

/// Prints a report on the hosts and their links. Gives the exit status: 1 if there is a problem.
[[nodiscard]] int run_doctor(const LaunchOptions& options, Console& console);

}  // namespace launcher
