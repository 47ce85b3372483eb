// The bodies of core/log.hpp.
#pragma once

#include <cstdio>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/log.hpp>
#include <string>

namespace lockstep::detail {

void write_log(const LogSink& sink, LogLevel level, std::string_view message) {
  std::string line = level == LogLevel::warning ? "lockstep: warning: " : "lockstep: ";
  line += message;
  if (sink) {
    try {
      const CallbackScope scope{"a log sink"};
      sink(level, line);
      return;
    } catch (...) {
      line += "\nlockstep: warning: at that line, the option log " + what_was_thrown();
    }
  }
  line += '\n';  // one write, so lines of workers that share a terminal do not mix
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace lockstep::detail
