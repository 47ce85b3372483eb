#include "launcher/options/options.hpp"

#include <algorithm>

#include "launcher/options/task_id.hpp"

namespace launcher {

std::size_t LaunchOptions::count(Role role) const {
  std::ptrdiff_t sum = 0;
  for (const Host& host : hosts) sum += std::ranges::count(host.tasks, role, &TaskId::role);
  return static_cast<std::size_t>(sum);
}

Duration LaunchOptions::outage_limit() const {
  // An elastic worker's wait for a new group begins only once it has given up on the old one.
  return min_workers > 0 ? liveness_timeout + join_timeout : std::max(liveness_timeout, join_timeout);
}

}  // namespace launcher
