// The bodies of core/detail/variable_names.hpp.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/base/spelling.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/variable_names.hpp>
#include <lockstep/core/error.hpp>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// All that the library reads, or that `lockstep-run` sets.
inline constexpr auto kVariableNames = std::to_array<std::string_view>(
    {"LOCKSTEP_ADVERTISE",  "LOCKSTEP_AGENT_FOLDER",  "LOCKSTEP_ALGORITHM",    "LOCKSTEP_BIND",
     "LOCKSTEP_CHIEF",      "LOCKSTEP_JOB",           "LOCKSTEP_JOIN_TIMEOUT", "LOCKSTEP_LIVENESS_TIMEOUT",
     "LOCKSTEP_LOCAL_RANK", "LOCKSTEP_MAX_WORKERS",   "LOCKSTEP_MIN_WORKERS",  "LOCKSTEP_PROGRESS_TIMEOUT",
     "LOCKSTEP_RANK",       "LOCKSTEP_RESTART_COUNT", "LOCKSTEP_SECRET",       "LOCKSTEP_SECRET_FILE",
     "LOCKSTEP_SECURITY",   "LOCKSTEP_SOCKETS",       "LOCKSTEP_STATUS",       "LOCKSTEP_SUMMARY",
     "LOCKSTEP_TRACE",      "LOCKSTEP_TRANSPORT",     "LOCKSTEP_WORLD_SIZE"});

inline constexpr std::string_view kVariablePrefix = "lockstep_";

/// The variable that `lower`, a name in lower case, is most like. One that holds it, or that it holds, comes first.
[[nodiscard, gnu::cold]] inline std::string_view nearest_variable(const std::string& lower) {
  const std::string_view rest = std::string_view{lower}.substr(std::min(kVariablePrefix.size(), lower.size()));
  return std::ranges::min(kVariableNames, {}, [&](std::string_view name) {
    const std::string known = lowered(name);
    const std::size_t distance = edit_distance(lower, known);
    const bool overlaps = lower.starts_with(known) || known.find(rest, kVariablePrefix.size()) != std::string::npos;
    return std::pair{distance > 2 && !overlaps, distance};
  });
}

/// Kubernetes gives every pod such variables for a Service whose name starts with "lockstep".
[[nodiscard]] inline bool is_service_link(std::string_view name) {
  return name.ends_with("_PORT") || name.find("_PORT_") != std::string_view::npos || name.ends_with("_SERVICE_HOST");
}

[[gnu::cold]] std::vector<std::string> process_variable_names() {
  std::vector<std::string> names;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view both = *entry;
    const std::size_t equals = both.find('=');
    if (equals != std::string_view::npos && !unquoted(both.substr(equals + 1)).empty()) {
      names.emplace_back(both.substr(0, equals));
    }
  }
  return names;
}

[[gnu::cold]] std::vector<std::string> check_variable_names(const std::vector<std::string>& names) {
  constexpr std::size_t longest = 100;
  std::vector<std::string> warnings;
  for (const std::string& name : names) {
    if (std::ranges::count(kVariableNames, name) != 0 || is_service_link(name) || name.starts_with("LOCKSTEP_TEST_")) {
      continue;
    }
    const std::string lower = lowered(cut_to(name, longest));
    // An env file's first name may come with a byte-order mark, and any with blanks.
    const bool has_prefix = lower.find(kVariablePrefix) <= 3;
    if (!has_prefix && edit_distance(lower.substr(0, kVariablePrefix.size()), kVariablePrefix) > 2) continue;
    const std::size_t start = has_prefix ? lower.find(kVariablePrefix) : 0;
    const std::string typed{trimmed(std::string_view{lower}.substr(start))};
    const std::string_view nearest = nearest_variable(typed);
    const std::size_t slips = has_prefix ? std::min<std::size_t>((typed.size() - kVariablePrefix.size()) / 4, 3) : 1;
    // Another program's MY_LOCKSTEP_RANK is no misspelling.
    if (start > 0 && lower[start - 1] == '_') continue;
    if (edit_distance(typed, lowered(nearest)) <= slips && std::ranges::count(names, nearest) == 0) {
      throw ConfigError{text("the variable ", in_quotes(name), " is set, but lockstep reads none of that name. Write ",
                             nearest, ", or unset it")};
    }
    if (!name.starts_with("LOCKSTEP_")) continue;
    warnings.push_back(text("the variable ", in_quotes(name), " has no effect on lockstep; its nearest is ", nearest));
  }
  return warnings;
}

}  // namespace lockstep::detail
