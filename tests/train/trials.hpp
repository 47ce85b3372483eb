// Running a function on a job's replicas, and hearing what each made of it.
#pragma once

#include <algorithm>
#include <functional>
#include <source_location>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {

using Trial = std::function<void(CpuReplica&)>;

inline void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::runtime_error{detail::text(where.file_name(), ":", where.line(), " does not hold")};
}

/// For each replica, "ok" or its exception on one line. A barrier follows, so the job must be able to go on.
[[nodiscard]] inline std::vector<std::string> outcomes(const Layout& layout, const Trial& trial,
                                                       const Options& options = {}) {
  const auto body = [&](CpuReplica& replica) {
    std::string outcome = outcome_of([&] { return trial(replica), "ok"; });
    if (outcome.starts_with("exception")) throw std::runtime_error{outcome};
    replica.barrier();
    std::ranges::replace(outcome, '\n', '|');
    return outcome;
  };
  return Job{layout, body, options}.finish();
}

inline void check_passes(const Layout& layout, const Trial& trial, const Options& options = {}) {
  CAPTURE(layout.name());
  check_all(outcomes(layout, trial, options), layout.replicas(), "ok");
}

/// Every replica throws, with a message as for `check_message`.
inline void check_refused(const Layout& layout, const Trial& trial, std::initializer_list<std::string> parts) {
  const std::vector<std::string> all = outcomes(layout, trial);
  CHECK(all.size() == layout.replicas());
  for (const std::string& outcome : all) check_message(outcome, parts);
}

/// Options whose warnings are added to `lines`. Only the chief may warn.
[[nodiscard]] inline Options noting_warnings(std::string& lines) {
  return {.log = [&lines](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) lines += line;
  }};
}

[[nodiscard]] inline bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

}  // namespace lockstep::test
