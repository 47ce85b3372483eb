// What `run`, `replica` and `with_strategy` promise, and models that a user writes.
#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <limits>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

/// A user's device, which counts what passes through it.
struct Counting : Cpu {
  explicit Counting(int local_rank) : ordinal{local_rank} {}
  static int available() { return 3; }
  static std::string describe(int count) { return std::to_string(count) + " abacuses"; }
  void execute(auto& host, const Request& request) {
    ++calls;
    host.execute(request);
  }
  template <class>
  void execute_as(auto& host, const Request& request) = delete;

  int ordinal;
  int calls = 0;
};

/// A user's replica, which is alone.
struct Hermit : ReplicaInterface<Hermit> {
  using device_type = Cpu;
  static int rank() { return 0; }
  static int size() { return 1; }
  static int local_rank() { return 0; }
  static int local_size() { return 1; }
  Cpu& device() { return cpu; }
  static void execute(const Request& /*request*/) {}
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return detail::allocate_private(bytes); }

  Cpu cpu;
};

static_assert(Device<Cpu> && Device<Counting> && !Device<int>);
static_assert(Replica<AnyReplica<Cpu>> && Replica<Mirrored<Counting>::replica_type> && !Replica<Cpu>);
static_assert(Strategy<Mirrored<Counting>> && !Strategy<AnyReplica<Cpu>>);
static_assert(!std::is_constructible_v<AnyReplica<Counting>, OneDevice<Cpu>::replica_type&>);

std::string describe_replica(CpuReplica& replica) {
  return detail::text(replica.rank(), "/", replica.size(), " ", replica.local_rank(), "/", replica.local_size());
}

}  // namespace

TEST_CASE("run returns each replica's result in rank order, and can be called again") {
  Mirrored<Cpu> strategy{{.replicas = 3, .log = ignore_log}};
  CHECK(strategy.run([](auto& replica) { return replica.rank() + replica.all_reduce(10); }) == std::vector{30, 31, 32});
  CHECK(strategy.run([](auto& replica) { return replica.is_chief(); }) == std::vector{true, false, false});
  CHECK(*strategy.run([](auto& replica) { return std::make_unique<int>(replica.rank()); }).back() == 2);
  std::atomic<int> calls = 0;
  strategy.run([&](auto&) { ++calls; });
  CHECK(calls == 3);
}

TEST_CASE("a lone replica runs on the calling thread, and is the one that replica() gives") {
  const auto check_lone = [](auto&& strategy) {
    const auto where = [&](auto& replica) { return std::pair{std::this_thread::get_id(), &replica}; };
    const bool same = strategy.run(where) == std::vector{where(strategy.replica())};
    CHECK(same);
  };
  check_lone(OneDevice<Cpu>{{.log = ignore_log}});
  check_lone(Mirrored<Cpu>{{.replicas = 1, .log = ignore_log}});
}

TEST_CASE("run rethrows the first cause as it was thrown, and a new strategy then works") {
  struct OwnError {};
  Mirrored<Cpu> strategy{{.replicas = 3, .log = ignore_log}};
  const auto throws = [](auto& replica) {
    if (replica.rank() == 1) throw OwnError{};
    replica.barrier();
  };
  CHECK_THROWS_AS(strategy.run(throws), OwnError);
  CHECK_THROWS_AS(strategy.run([](auto&) {}), ReplicaFailed);
  CHECK(run_named("mirror", {.replicas = 2, .log = ignore_log}, describe_replica) == "0/2 0/2\n1/2 1/2\n");
}

TEST_CASE("misuse is a ConfigError that says what to do") {
  const auto failure_of = [](const auto& attempt) {
    return outcome_of([&] {
      attempt();
      return "no error";
    });
  };
  Mirrored<Cpu> two{{.replicas = 2, .log = ignore_log}};
  OneDevice<Cpu> one{{.log = ignore_log}};
  check_message(failure_of([&] { return &two.replica(); }), {"ConfigError:", "has 2", "use run()"});
  check_message(failure_of([&] { two.run([&](auto&) { two.run([](auto&) {}); }); }), {"ConfigError:", "another run()"});
  check_message(failure_of([&] { return one.replica().broadcast(1, 1); }), {"ConfigError:", "root is 1", "0 to 0"});
  check_message(failure_of([&] { return one.replica().reduce(1, sum, -1); }), {"ConfigError:", "root is -1"});
  check_message(failure_of([] { return run_named("single", {.replicas = 2}, describe_replica); }),
                {"ConfigError:", "replicas is 2", "Mirrored"});
  check_message(failure_of([] { return run_named("mirrored", {}, describe_replica); }),
                {"ConfigError:", "\"mirrored\"", "single, mirror, multi or elastic"});
  check_message(failure_of([&] { return allocate<float>(one.replica(), std::size_t{1} << 60U); }),
                {"Error:", "cannot allocate", "this machine has"});
  check_message(failure_of([&] { return allocate<float>(one.replica(), ~std::size_t{0}); }), {"Error:", "negative"});
}

TEST_CASE("a user's device gets the strategies as they are") {
  std::vector<std::string> log;
  Mirrored<Counting> strategy{{.log = [&](LogLevel, std::string_view line) { log.emplace_back(line); }}};
  const auto seen = strategy.run([](auto& replica) {
    const int total = replica.all_reduce(replica.device().ordinal);
    return std::array{total, replica.device().calls};
  });
  CHECK(seen == std::vector(3, std::array{3, 1}));
  check_all(log, 1, "lockstep: Mirrored: 3 abacuses in this process");
}

TEST_CASE("a ProgressLimit takes any replica, and only a valid time") {
  using namespace std::chrono_literals;
  const auto open_on = [](auto& replica, std::chrono::duration<double> time) {
    return outcome_of([&] {
      const ProgressLimit limit{replica, time};
      return detail::text(replica.all_reduce(7));
    });
  };
  OneDevice<Cpu> one{{.log = ignore_log}};
  Hermit hermit;
  CpuReplica erased{hermit};
  CHECK(open_on(one.replica(), 2h) == "7");
  CHECK(open_on(hermit, 2h) == "7");
  CHECK(open_on(erased, 2h) == "7");
  for (const double seconds : {0.0, -1.0, 1e9, std::numeric_limits<double>::quiet_NaN()}) {
    check_message(open_on(hermit, seconds * 1s), {"ConfigError: lockstep: a ProgressLimit must be", "0.001", "a year"});
  }

  const Gate timed_out;
  std::string error;
  Mirrored<Cpu> two{{.replicas = 2, .progress_timeout = 20s, .log = ignore_log}};
  const auto waits_briefly = [&](auto& replica) {
    if (!replica.is_chief()) return timed_out.wait();
    error = open_on(replica, 50ms);
    timed_out.open();
  };
  CHECK_THROWS_AS(two.run(waits_briefly), Timeout);
  check_message(error, {"Timeout:", "has waited for 0.05 s: replica 1 has not reached it"});
}

TEST_CASE("replicas are ranked by worker, then by local index") {
  CHECK(Job{Layout::mixed(), describe_replica}.finish() ==
        std::vector<std::string>{"0/4 0/2", "1/4 1/2", "2/4 0/1", "3/4 0/1"});
}

TEST_CASE("a normal run logs one line, with the cluster, the devices, the transports and their protection") {
  const Options options{.log = [](LogLevel, std::string_view line) { Process::say(std::string{line}); }};
  const auto silent = [](CpuReplica&) { return "-"; };
  const std::string start = "lockstep: MultiWorkerMirrored: worker ";
  const std::string end = "; authenticated, and encrypted where it leaves this host";
  CHECK(Job{Layout::mixed(), silent, options}.finish() ==
        std::vector<std::string>{
            start + "0 of 3 (from code), 2 CPU replicas of 4 in all; shared memory with 1 worker, TCP to 1 host" + end,
            "-", "-", start + "1 of 3 (from code), 1 CPU replica of 4 in all; TCP to 1 host" + end, "-",
            start + "2 of 3 (from code), 1 CPU replica of 4 in all; shared memory with 1 worker, TCP to 1 host" + end,
            "-"});

  Process alone{[&] {
    ::unsetenv("TF_CONFIG");  // NOLINT(concurrency-mt-unsafe): one thread
    return run_named(" Multi ", options, silent);
  }};
  CHECK(alone.finish() ==
        "lockstep: MultiWorkerMirrored: a cluster of one worker (no cluster variable is set), 1 CPU replica\n-\n");
}

}  // namespace lockstep::test
