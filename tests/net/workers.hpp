// Workers that count their replicas, for the tests of forming a cluster.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <lockstep/base/text.hpp>
#include <map>
#include <string>
#include <vector>

#include "support/job.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {

inline std::string count_replicas(CpuReplica& replica) { return detail::text(replica.all_reduce(1)); }

/// Its output is its warnings, and then the count or its exception. `prepare` runs first, in the new process.
inline Process start(
    const std::vector<std::string>& addresses, std::size_t rank, Options options = {},
    const std::function<void()>& prepare = [] {}) {
  options.log = say_warnings;
  return Process{[&] {
    prepare();
    return run_worker(addresses, rank, options, count_replicas);
  }};
}

using Variables = std::map<std::string, std::string>;

/// For a new process.
inline void set_variables(const Variables& variables) {
  for (const auto& [name, value] : variables) {
    ::setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
}

/// The same as the other `start`, for a worker that learns all from its environment.
inline Process start(const Variables& variables, const std::function<void()>& prepare = [] {}) {
  return Process{[&] {
    set_variables(variables);
    prepare();
    return run_named("multi", {.log = say_warnings}, count_replicas);
  }};
}

/// A worker that knows only the chief's address.
inline Variables knowing(const std::string& chief, int rank, int size, Variables more = {}) {
  more.insert(
      {{"LOCKSTEP_CHIEF", chief}, {"LOCKSTEP_RANK", detail::text(rank)}, {"LOCKSTEP_WORLD_SIZE", detail::text(size)}});
  more.emplace("LOCKSTEP_ALGORITHM", "two_shot");  // so that every worker's address is used
  return more;
}

}  // namespace lockstep::test
