// The process environment as a value, so that everything that reads it is a pure function.
#pragma once

#include <cstdlib>
#include <functional>
#include <lockstep/base/config.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

/// Looks up a variable by name; empty if it is not set.
using Environment = std::function<std::optional<std::string>(const char*)>;

/// The `Environment` of this process.
[[nodiscard]] inline std::optional<std::string> process_environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): lockstep never sets a variable
  if (value == nullptr) return std::nullopt;
  return value;
}

}  // namespace lockstep::detail
