// How fast this host's processor is, beside others.
#pragma once

#include <chrono>

namespace launcher {

/// The least time, in a tenth of a second of tries, that one core takes for a small product of matrices.
[[nodiscard]] std::chrono::nanoseconds time_processor();

}  // namespace launcher
