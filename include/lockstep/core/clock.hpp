// The clock that all deadlines use.
#pragma once

#include <chrono>

namespace lockstep::detail {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

}  // namespace lockstep::detail
