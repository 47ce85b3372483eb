// Options and LOCKSTEP_* variables.
#include <doctest/doctest.h>

#include <bit>
#include <chrono>
#include <cstdint>
#include <lockstep/core/detail/settings.hpp>
#include <map>
#include <optional>
#include <string>

#include "support/checks.hpp"
#include "support/process.hpp"

namespace lockstep::detail {
namespace {

using namespace std::chrono_literals;
using test::check_message;
using SetVariables = std::map<std::string, std::string>;

Settings settings_of(const Options& options, const SetVariables& variables) {
  return resolve(options, 3, [&](const char* name) -> std::optional<std::string> {
    if (!variables.contains(name)) return std::nullopt;
    return variables.at(name);
  });
}

std::string refusal_of(const Options& options, const SetVariables& variables = {}) {
  return test::outcome_of([&] { return text("accepted ", settings_of(options, variables).replicas); });
}

}  // namespace

TEST_CASE("an option comes before its variable, and that before the default") {
  const Settings defaults = settings_of({}, {{"LOCKSTEP_JOIN_TIMEOUT", ""}, {"LOCKSTEP_TRANSPORT", " "}});
  CHECK(defaults.replicas == 3);
  CHECK(defaults.transport == Transport::automatic);
  CHECK(defaults.join_timeout == 300s);
  CHECK(defaults.liveness_timeout == 10s);
  CHECK(defaults.progress_timeout == 1800s);

  const SetVariables all{{"LOCKSTEP_TRANSPORT", "tcp"},
                         {"LOCKSTEP_JOIN_TIMEOUT", "1"},
                         {"LOCKSTEP_LIVENESS_TIMEOUT", "2"},
                         {"LOCKSTEP_PROGRESS_TIMEOUT", "3"}};
  const Settings mixed = settings_of({.replicas = 2, .liveness_timeout = 250ms}, all);
  CHECK(mixed.replicas == 2);
  CHECK(mixed.transport == Transport::tcp);
  CHECK(mixed.join_timeout == 1s);
  CHECK(mixed.liveness_timeout == 250ms);
  CHECK(mixed.progress_timeout == 3s);
  CHECK(settings_of({.transport = Transport::automatic}, all).transport == Transport::automatic);
}

TEST_CASE("variables are read as people type them") {
  for (const char* value : {"2.5", " 2.50\r", "2.5s", "2.5 S", "\"2.5\"", "'2.5'", "002.5"}) {
    CHECK(settings_of({}, {{"LOCKSTEP_JOIN_TIMEOUT", value}}).join_timeout == 2500ms);
  }
  CHECK(settings_of({}, {{"LOCKSTEP_JOIN_TIMEOUT", ".001"}}).join_timeout == 1ms);
  CHECK(settings_of({}, {{"LOCKSTEP_TRANSPORT", " TCP\r"}}).transport == Transport::tcp);
}

TEST_CASE("a bad variable or option is refused by name") {
  for (const char* value :
       {"0", "-1", "soon", "5m", "5ms", "1,5", "1.2.3", ".", "nan", "inf", "31536001", "99999999999999999999999"}) {
    check_message(refusal_of({}, {{"LOCKSTEP_PROGRESS_TIMEOUT", value}}),
                  {text("ConfigError: lockstep: LOCKSTEP_PROGRESS_TIMEOUT is \"", value, "\""), "seconds"});
  }
  check_message(refusal_of({}, {{"LOCKSTEP_TRANSPORT", "grpc"}}), {"ConfigError:", "\"grpc\"", "auto or tcp"});
  check_message(refusal_of({.replicas = 0}), {"ConfigError:", "replicas is 0", "1 to 1024"});
  check_message(refusal_of({.replicas = 1025}), {"ConfigError:", "replicas is 1025"});
  check_message(refusal_of({.segment_bytes = 63}), {"ConfigError:", "segment_bytes is 63"});
  check_message(refusal_of({.join_timeout = -1s}), {"ConfigError:", "join_timeout"});
  const std::chrono::duration<double> not_a_number{std::bit_cast<double>(~std::uint64_t{0} >> 1U)};
  check_message(refusal_of({.liveness_timeout = not_a_number}), {"ConfigError:", "liveness_timeout"});
}

TEST_CASE("the trace and the summary are asked for as people type them") {
  CHECK(settings_of({}, {{"LOCKSTEP_TRACE", " \"my trace.json\" "}}).trace == "my trace.json");
  CHECK(settings_of({.trace = ""}, {{"LOCKSTEP_TRACE", "trace.json"}}).trace.empty());
  CHECK(settings_of({}, {{"LOCKSTEP_SUMMARY", "1"}}).summary);
  CHECK(settings_of({}, {{"LOCKSTEP_SUMMARY", "True"}}).summary);
  CHECK_FALSE(settings_of({}, {{"LOCKSTEP_SUMMARY", "off"}}).summary);
  CHECK_FALSE(settings_of({.summary = false}, {{"LOCKSTEP_SUMMARY", "1"}}).summary);
  check_message(refusal_of({}, {{"LOCKSTEP_SUMMARY", "out.txt"}}), {"ConfigError", "LOCKSTEP_SUMMARY", "1 or 0"});
  check_message(refusal_of({.trace = std::string{"a\0b", 3}}), {"ConfigError", "zero byte"});
}

TEST_CASE("the algorithm and the sockets can be overridden") {
  for (const char* value : {"two_shot", "Two-Shot", " twoshot\r", "'two shot'"}) {
    CHECK(settings_of({}, {{"LOCKSTEP_ALGORITHM", value}}).algorithm == Algorithm::two_shot);
  }
  CHECK(settings_of({.algorithm = Algorithm::star}, {{"LOCKSTEP_ALGORITHM", "ring"}}).algorithm == Algorithm::star);
  check_message(refusal_of({}, {{"LOCKSTEP_ALGORITHM", "ring"}}), {"ConfigError:", "\"ring\"", "logarithmic or star"});
  CHECK(settings_of({}, {{"LOCKSTEP_SOCKETS", " 08 "}}).sockets == 8);
  for (const char* value : {"0", "17", "-1", "two", "2.5", "99999999999"}) {
    check_message(refusal_of({}, {{"LOCKSTEP_SOCKETS", value}}), {"ConfigError:", value, "from 1 to 16"});
  }
  check_message(refusal_of({.sockets = 0}), {"ConfigError:", "the option sockets"});
}

TEST_CASE("a user's text stays on one line, and is cut between characters") {
  CHECK(in_quotes("a\nb\x1b") == R"("a\x0ab\x1b")");
  CHECK(in_quotes("aü", 2) == "\"a...\"");
}

TEST_CASE("numbers and durations are written whole, at the ends of their ranges too") {
  CHECK(text(1500ms, ", ", 2s, ", ", 20ms) == "1.5 s, 2 s, 0.02 s");
  CHECK(text(10, 0s, ", ", 100s) == "100 s, 100 s");
  CHECK(text(INT64_MIN, " ", UINT64_MAX, " ", std::int8_t{-3}) == "-9223372036854775808 18446744073709551615 -3");
}

}  // namespace lockstep::detail
