#include <doctest/doctest.h>

#include <cstdlib>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/detail/variable_names.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/process.hpp"

namespace lockstep::test {
namespace {

std::string verdict_on(const std::vector<std::string>& names) {
  try {
    std::string out;
    for (const std::string& warning : detail::check_variable_names(names)) out += "warning: " + warning;
    return out;
  } catch (const ConfigError& error) {
    return error.what();
  }
}

using NamePairs = std::vector<std::pair<std::string, std::string>>;

}  // namespace

TEST_CASE("a misspelt variable is an error that gives the right name") {
  for (const auto& [typed, right] : NamePairs{{"LOCKSTEP_WORLDSIZE", "LOCKSTEP_WORLD_SIZE"},
                                              {"LOCKSTEP_RNAK", "LOCKSTEP_RANK"},
                                              {"LOCKSTEP_CHEIF", "LOCKSTEP_CHIEF"},
                                              {"LOCKSTEP_SECRETFILE", "LOCKSTEP_SECRET_FILE"},
                                              {"LOCKSTEP_LIVELINESS_TIMEOUT", "LOCKSTEP_LIVENESS_TIMEOUT"},
                                              {"LOCKSTEP_PROGRES_TIME_OUT", "LOCKSTEP_PROGRESS_TIMEOUT"},
                                              {"lockstep_secret", "LOCKSTEP_SECRET"},
                                              {"LOCKSTPE_TRACE", "LOCKSTEP_TRACE"},
                                              {"LOCK_STEP_JOB", "LOCKSTEP_JOB"},
                                              {"LOCKSTEP_JOB ", "LOCKSTEP_JOB"},
                                              {"\xEF\xBB\xBFLOCKSTEP_RANK", "LOCKSTEP_RANK"}}) {
    check_message(verdict_on({"PATH", typed}), {"lockstep: the variable \"", "Write " + right + ", or unset it"});
  }
}

TEST_CASE("any other LOCKSTEP_ variable gets a warning, and another program's gets nothing") {
  for (const auto& [typed, nearest] : NamePairs{{"LOCKSTEP_TIMEOUT", "LOCKSTEP_JOIN_TIMEOUT"},
                                                {"LOCKSTEP_SIZE", "LOCKSTEP_WORLD_SIZE"},
                                                {"LOCKSTEP_TRACE_FILE", "LOCKSTEP_TRACE"},
                                                {"LOCKSTEP_BIN", "LOCKSTEP_BIND"}}) {
    CHECK(verdict_on({typed}) ==
          detail::text("warning: the variable \"", typed, "\" has no effect on lockstep; its nearest is ", nearest));
  }
  check_message(verdict_on({"LOCKSTEP_JOBS", "LOCKSTEP_JOB"}), {"warning: "});
  check_message(verdict_on({"LOCKSTEP_" + std::string(100'000, 'X')}), {"warning: "});
  CHECK(verdict_on({"", "L", "LOCKSTEP", "MY_LOCKSTEP_RANK", "LOCKFILE_JOB", "lockstep_dir", "LOCKSTEP_RANK",
                    "LOCKSTEP_PORT", "LOCKSTEP_CHIEF_SERVICE_HOST", "LOCKSTEP_JOB_PORT_2222_TCP"})
            .empty());
}

TEST_CASE("a cluster and a strategy both look at the variables' names") {
  const auto with = [](const char* name, const char* value, void (*use)()) {
    return Process{[=] {
             ::setenv(name, value, 1);  // NOLINT(concurrency-mt-unsafe): the process has one thread
             use();
             return std::string{"ok"};
           }}
        .finish();
  };
  const auto make_strategy = [] {
    const OneDevice<Cpu> strategy{{.log = [](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) Process::say(std::string{line});
    }}};
  };
  const auto read_cluster = [] { static_cast<void>(Cluster::from_env()); };
  check_message(with("LOCKSTEP_WORLDSIZE", "2", read_cluster), {"ConfigError: ", "Write LOCKSTEP_WORLD_SIZE"});
  check_message(with("LOCKSTEP_SUMARY", "1", make_strategy), {"ConfigError: ", "Write LOCKSTEP_SUMMARY"});
  check_message(with("LOCKSTEP_TIMEOUT", "1", make_strategy), {"lockstep: warning: ", "LOCKSTEP_TIMEOUT", "ok"});
  CHECK(with("LOCKSTEP_SUMARY", " ", make_strategy) == "ok");
}

}  // namespace lockstep::test
