// Where lockstep's few messages go.
#pragma once

#include <cstdint>
#include <functional>
#include <lockstep/base/config.hpp>
#include <string_view>

namespace lockstep {

/// How much a log line matters.
enum class LogLevel : std::uint8_t {
  info,    ///< The one line that a strategy logs at start-up, and a summary that was asked for.
  warning  ///< Something is late or slower than it should be, and the job goes on.
};

/// Receives one line at a time, without a newline. It may be called from any thread. A collective call from it
/// is a `ConfigError`. If it throws, the line and the exception go to standard error, and the job goes on.
using LogSink = std::function<void(LogLevel, std::string_view)>;

namespace detail {

/// Sends `message` to `sink`, or to standard error if there is none.
LOCKSTEP_DECL void write_log(const LogSink& sink, LogLevel level, std::string_view message);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/log.ipp>
#endif
