// Runs a job: carries events from the agents to the policy, and its decisions back.
#pragma once

#include "launcher/console/console.hpp"
#include "launcher/options/options.hpp"

namespace launcher {

/// Runs the job, and again as often as is allowed. Gives the exit status.
[[nodiscard]] int supervise(const LaunchOptions& options, Console& console);

}  // namespace launcher
