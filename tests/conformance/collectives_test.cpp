// The conformance suite on every strategy and transport, with real processes and sockets.
#include <doctest/doctest.h>

#include <cstdint>
#include <deque>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <string>
#include <vector>

#include "conformance/suite.hpp"
#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

constexpr Transport kTcp = Transport::tcp;

Body suite(const SuiteOptions& options) {
  return [options](CpuReplica& replica) { return conformance(replica, options); };
}

void check_conforms(const Layout& layout, const SuiteOptions& suite_options, const Options& options) {
  const std::string name = layout.name();
  CAPTURE(name);
  check_all(Job{layout, suite(suite_options), options}.finish(), layout.replicas(), "ok");
}

/// Tiny segments make small buffers cross every boundary that large ones do.
void check_conforms(const Layout& layout) {
  const std::uint64_t seed = detail::digest_of(layout.name());
  check_conforms(layout, {.seed = seed, .most_bytes = 6000, .trials = 2},
                 {.segment_bytes = 64 + (seed % 200), .algorithm = Algorithm::two_shot});
  check_conforms(layout, {.seed = seed + 1, .most_bytes = 3000, .trials = 1}, {});
}

/// A replica that reduces nothing and says nothing.
struct Idle : ReplicaInterface<Idle> {
  using device_type = Cpu;
  static int rank() { return 0; }
  static int size() { return 2; }
  static int local_rank() { return 0; }
  static int local_size() { return 2; }
  Cpu& device() { return cpu; }
  static void execute(const Request& /*request*/) {}
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return detail::allocate_private(bytes); }

  Cpu cpu;
};

}  // namespace

TEST_CASE("OneDevice conforms") { check_conforms({"single", {{1}}}); }

TEST_CASE("Mirrored conforms with 1 to 8 replicas") {
  for (int replicas = 1; replicas <= 8; ++replicas) check_conforms(Layout::threads(replicas));
}

TEST_CASE("MultiWorkerMirrored conforms over shared memory with 1 to 8 workers") {
  for (std::size_t workers = 1; workers <= 8; ++workers) check_conforms(Layout::processes(workers));
}

TEST_CASE("MultiWorkerMirrored conforms over TCP with 2 to 8 workers") {
  for (std::size_t workers = 2; workers <= 8; ++workers) check_conforms(Layout::tcp(workers));
}

TEST_CASE("MultiWorkerMirrored conforms with several and unequal replicas a worker") {
  check_conforms({"multi", {{3}}});
  check_conforms({"multi", {{1}, {3}, {2}}});
  check_conforms({"multi", {{2, kTcp}, {2, kTcp}}});
  check_conforms({"multi", {{1, kTcp}, {3, kTcp}, {2, kTcp}}});
  check_conforms(Layout::mixed());
  check_conforms({"multi", {{1, kTcp}, {1}, {2, kTcp}, {2}, {1, kTcp}, {1}}});
}

TEST_CASE("every algorithm between hosts conforms, at any number of them") {
  const Layout uneven{"multi", {{1, kTcp}, {1}, {2, kTcp}, {2}, {1, kTcp}}};
  for (const Layout& layout : {Layout::tcp(2), Layout::tcp(3), Layout::tcp(6), uneven}) {
    for (const Algorithm algorithm : {Algorithm::one_shot, Algorithm::logarithmic, Algorithm::star}) {
      INFO(static_cast<int>(algorithm));
      check_conforms(layout, {.seed = 3, .most_bytes = 3000, .trials = 1},
                     {.segment_bytes = 200, .algorithm = algorithm});
    }
  }
  // At this size, the rounds scatter and then gather.
  check_conforms(Layout::tcp(5), {.seed = 4, .most_bytes = 220'000, .only_largest = true},
                 {.algorithm = Algorithm::logarithmic});
  check_conforms(Layout::tcp(3), {.seed = 4, .most_bytes = 700'000, .only_largest = true}, {.sockets = 3});
}

TEST_CASE("the default segments conform on buffers of many segments") {
  const SuiteOptions large{.seed = 5, .most_bytes = 2'500'000, .only_largest = true};
  for (const Layout& layout : {Layout::threads(2), Layout::processes(2), Layout::processes(3), Layout::tcp(2),
                               Layout::tcp(4), Layout::mixed()}) {
    check_conforms(layout, large, {});
  }
}

TEST_CASE("two real hosts with two workers each conform, and find out who shares memory") {
  const Hosts hosts{2};
  if (!hosts.exist()) return;
  std::vector<std::string> addresses;
  for (const std::size_t worker : {0U, 1U, 2U, 3U}) addresses.push_back(Hosts::address(worker % 2, worker));
  std::deque<Process> workers;
  for (std::size_t worker = 0; worker < addresses.size(); ++worker) {
    workers.emplace_back([&] {
      hosts.enter(worker % 2);
      const auto say = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
      return run_worker(addresses, worker, {.replicas = worker == 1 ? 2 : 1, .segment_bytes = 128, .log = say},
                        suite({.seed = 9, .most_bytes = 10'000}));
    });
  }
  for (std::size_t worker = 0; worker < workers.size(); ++worker) {
    check_message(workers[worker].next_line(), {"lockstep:", "shared memory with 1 worker, TCP to 1 host"});
    check_all(lines_of(workers[worker].finish()), worker == 1 ? 2 : 1, "ok");
  }
}

TEST_CASE("the suite fails a replica that computes nothing") {
  Idle idle;
  CpuReplica replica{idle};
  check_message(conformance(replica, {}), {"seed 1, rank 0: element "});
}

}  // namespace lockstep::test
