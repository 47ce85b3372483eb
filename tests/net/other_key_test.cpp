// A host with another key gets nothing and disturbs nobody, and both sides are told the cure.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/link/security_handshake.hpp>
#include <string>
#include <thread>

#include "net/home.hpp"
#include "net/workers.hpp"
#include "support/checks.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using detail::text;

/// Three hosts with a home each. The first two have the same key.
struct TwoKeys {
  TwoKeys() { homes[1].copy_key_of(homes[0]); }

  /// Its output is its warnings, and then its result or its exception.
  [[nodiscard]] Process start(std::size_t host, const std::string& strategy, int rank, int size,
                              const Body& body = count_replicas) const {
    return Process{[&] {
      hosts.enter(host);
      homes[host].enter();
      set_variables(knowing(Hosts::address(0, 0), rank, size, {{"LOCKSTEP_MIN_WORKERS", "2"}}));
      return run_named(strategy, {.log = say_warnings}, body);
    }};
  }

  /// Each side's words are its first, so they come before the first warning of a slow join.
  void check_refused(Process& chief, const std::string& outcome) const {
    const std::string ours = homes[0].fingerprint();
    const std::string theirs = homes[2].fingerprint();
    check_message(outcome, {"ConfigError", "10.77.0.1:7000", "it has another key",
                            text("Its fingerprint is ", ours, ", and this worker's is ", theirs),
                            "scp 10.77.0.1:.config/lockstep/secret " + homes[2].key_file(), "LOCKSTEP_SECRET"});
    check_message(chief.next_line(),
                  {"lockstep: warning:", "refused a worker at 10.77.0.3: it has another key",
                   text("Its fingerprint is ", theirs, ", and this worker's is ", ours),
                   text("scp 10.77.0.1:", homes[0].key_file(), " ~/.config/lockstep/secret"), "LOCKSTEP_SECRET"});
  }

  Hosts hosts{3};
  std::array<Home, 3> homes;
};

}  // namespace

TEST_CASE("a host with another key cannot end a job that is forming, and joins once the key is copied") {
  for (const std::string strategy : {"multi", "elastic"}) {
    CAPTURE(strategy);
    const TwoKeys network;
    if (!network.hosts.exist()) return;
    Process chief = network.start(0, strategy, 0, 2);
    network.check_refused(chief, network.start(2, strategy, 1, 2).finish());
    network.homes[2].copy_key_of(network.homes[0]);
    CHECK(network.start(2, strategy, 1, 2).finish() == "2\n");
    CHECK(chief.finish() == "2\n");
  }
}

TEST_CASE("a host with another key cannot join or disturb a job that runs, as a new worker or as one of its own") {
  for (const std::string strategy : {"multi", "elastic"}) {
    CAPTURE(strategy);
    const TwoKeys network;
    if (!network.hosts.exist()) return;
    const Gate stranger_has_gone;
    const auto train = [&](CpuReplica& replica) {
      say_running(replica);  // a new group would say it again
      stranger_has_gone.wait();
      return count_replicas(replica);
    };
    std::array workers{network.start(0, strategy, 0, 2, train), network.start(1, strategy, 1, 2, train)};
    for (Process& worker : workers) REQUIRE(worker.next_line() == "running");
    network.check_refused(workers[0], network.start(2, strategy, 2, 3).finish());
    check_message(network.start(2, strategy, 1, 2).finish(), {"ConfigError", "it has another key"});
    stranger_has_gone.open();
    for (Process& worker : workers) CHECK(worker.finish() == "2\n");  // the same warning is not repeated
  }
}

TEST_CASE("the cure is the variable where the key came from one") {
  const Scratch scratch;
  const Ports ports{1};
  const std::string address = ports.addresses()[0];
  Process chief = start(knowing(address, 0, 2, {{"LOCKSTEP_SECRET", "one"}}));
  const std::string path = scratch.write("secret", "another");
  check_message(start(knowing(address, 1, 2, {{"LOCKSTEP_SECRET_FILE", path}})).finish(),
                {"ConfigError", path, "Give all workers the same text in LOCKSTEP_SECRET_FILE"});
  check_message(chief.next_line(), {"lockstep: warning:", "Give all workers the same LOCKSTEP_SECRET"});
  scratch.write("secret", "one\n");
  CHECK(start(knowing(address, 1, 2, {{"LOCKSTEP_SECRET_FILE", path}})).finish() == "2\n");
  CHECK(chief.finish() == "2\n");
}

TEST_CASE("many callers with other keys, and ranks that do not exist, fill no log") {
  const Ports ports{2};
  Process chief = start(ports.addresses(), 0);
  const std::uint64_t unnamed_job = detail::ControlPlan{{}, {}}.job_digest();
  for (std::uint32_t caller = 0; caller < 200; ++caller) {
    const detail::File socket = connect_to(ports[0]);
    std::string bytes =
        detail::encode(detail::Greeting{.fingerprint = caller, .job = unnamed_job, .rank = caller - 100});
    ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    bytes.resize(1000);
    REQUIRE(::recv(socket.get(), bytes.data(), bytes.size(), MSG_WAITALL) == detail::Greeting::kBytes);
  }
  CHECK(start(ports.addresses(), 1).finish() == "2\n");
  const auto lines = lines_of(chief.finish());
  CHECK(std::ranges::count_if(lines, [](const std::string& line) {
          return line.starts_with("lockstep: warning: worker 0") && line.find("another key") != std::string::npos;
        }) == 16);
  CHECK(lines.back() == "2");
}

}  // namespace lockstep::test
