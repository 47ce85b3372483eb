// What a replica knows and shares beyond its collectives: its context, its place on the host, and its settings.
#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <lockstep/core/context.hpp>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/group.hpp>
#include <optional>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

/// A user's own model, with a context. Its first call goes on only once it is released.
struct ReplicaWithContext : ReplicaInterface<ReplicaWithContext> {
  using device_type = Cpu;

  explicit ReplicaWithContext(const Options& options) : own{options} {}

  static int rank() { return 0; }
  static int size() { return 2; }
  static int local_rank() { return 0; }
  static int local_size() { return 1; }
  Cpu& device() { return cpu; }
  [[nodiscard]] Context* context() const { return &own; }
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t /*bytes*/) { return nullptr; }

  void execute(const Request& request) {
    is_released.wait(false);
    kinds.push_back(request.kind);
  }

  Cpu cpu;
  std::atomic<bool> is_released{false};
  std::vector<Collective> kinds;
  mutable Context own;
};

std::string place_on_host(CpuReplica& replica) { return detail::text(replica.host_rank(), "/", replica.host_size()); }

}  // namespace

TEST_CASE("a user's own replica with a context overlaps its started calls, and keeps them in order") {
  ReplicaWithContext replica{{}};
  std::vector<float> values(3);
  auto pending = replica.start(CallGroup{}.all_reduce(values));  // this would never return if it ran the call itself
  replica.is_released = true;
  replica.is_released.notify_all();
  replica.barrier();
  CHECK(replica.kinds == std::vector{Collective::all_reduce, Collective::barrier});
  pending.wait();
}

TEST_CASE("a user's own context has the log, the progress limit and the first failure") {
  using namespace std::chrono_literals;
  std::vector<std::string> log;
  ReplicaWithContext replica{
      {.progress_timeout = 7s, .log = [&](LogLevel, std::string_view line) { log.emplace_back(line); }}};
  replica.is_released = true;
  CpuReplica any{replica};
  REQUIRE(any.context() == &replica.own);

  any.context()->log(LogLevel::warning, "late");
  check_all(log, 1, "lockstep: warning: late");
  {
    const ProgressLimit limit{any, 2h};
    CHECK(replica.own.progress_limit() == 2h);
  }
  CHECK(replica.own.progress_limit() == 7s);

  replica.own.fail(PeerLost{"the first"});
  replica.own.fail(Timeout{"the second"});
  CHECK_THROWS_WITH_AS(replica.barrier(), "lockstep: the first", PeerLost);
  CHECK_THROWS_WITH_AS(any.barrier(), "lockstep: the first", PeerLost);
  CHECK_THROWS_AS(static_cast<void>(allocate<float>(replica, 0)), PeerLost);
  CHECK(replica.kinds.empty());
}

TEST_CASE("failing a strategy's context fails every replica, with the same class of error") {
  const auto body = [](CpuReplica& replica) {
    replica.barrier();
    if (replica.is_chief()) replica.context()->fail(DataError{"the disk is gone"});
    replica.barrier();
    return "went on";
  };
  check_all(Job{Layout::mixed(), body}.finish(), 3, "DataError: lockstep: the disk is gone");
  check_all(Job{{"single", {{}}}, body}.finish(), 1, "DataError: lockstep: the disk is gone");
}

TEST_CASE("host_rank counts the replicas of a computer, whatever the transport") {
  const std::vector<std::string> four{"0/4", "1/4", "2/4", "3/4"};
  for (const Layout& layout : {Layout::threads(4), Layout::processes(4), Layout::tcp(4), Layout::mixed()}) {
    INFO(layout.name());
    CHECK(Job{layout, place_on_host}.finish() == four);
  }
  CHECK(run_named("single", {.log = ignore_log}, place_on_host) == "0/1\n");

  const Hosts hosts{2};
  if (!hosts.exist()) return;
  const std::vector<std::string> addresses{Hosts::address(0, 0), Hosts::address(1, 1), Hosts::address(0, 2)};
  Job job{3, [&](const auto& /*loopback*/, std::size_t rank) {
            hosts.enter(rank % 2);
            return run_worker(addresses, rank, {.replicas = rank == 0 ? 2 : 1, .log = ignore_log}, place_on_host);
          }};
  CHECK(job.finish() == std::vector<std::string>{"0/3", "1/3", "0/1", "2/3"});
}

TEST_CASE("a model that spans processes has no place on its host, and no groups, unless it says so") {
  ReplicaWithContext own{{}};
  CpuReplica replica{own};
  CHECK_THROWS_AS(static_cast<void>(own.host_size()), ConfigError);
  CHECK_THROWS_AS(static_cast<void>(replica.host_rank()), ConfigError);
  CHECK_THROWS_AS(replica.send(1, 1), ConfigError);
  CHECK_THROWS_AS(static_cast<void>(replica.split(0)), ConfigError);
}

TEST_CASE("require_same passes the same settings in any order and of any integer type") {
  Job job{Layout::mixed(), [](CpuReplica& replica) {
            if (replica.is_chief()) {
              require_same(replica,
                           {{"epochs", 5}, {"data", std::filesystem::path{"a/b"}}, {"seed", std::optional{7}}});
            } else {
              require_same(replica, {{"seed", 7L}, {"data", "a/b"}, {"epochs", std::size_t{5}}});
            }
            require_same(replica, {});
            return "same";
          }};
  check_all(job.finish(), 4, "same");
}

TEST_CASE("require_same tells every replica all that differs, and the job goes on") {
  Job job{Layout::mixed(), [](CpuReplica& replica) {
            const bool differs = replica.rank() % 2 == 1;
            std::vector<Setting> settings{{"epochs", 5},
                                          {"rate", differs ? 0.1F + 0x1p-27F : 0.1F},
                                          {"name", differs ? "a\n\"b" : "a"},
                                          {"twice", 1},
                                          {"twice", differs},
                                          {"seed", differs ? std::nullopt : std::optional{3}}};
            if (differs) settings.emplace_back("extra", Op::max);
            std::string outcome = outcome_of([&] {
              require_same(replica, settings);
              return "same";
            });
            std::ranges::replace(outcome, '\n', '|');
            return detail::text(outcome, " ", replica.all_reduce(1));
          }};
  check_all(job.finish(), 4,
            "ConfigError: lockstep: the replicas' settings differ (replicas 1, 3 from replica 0):"
            R"(|  "name" is "a" on replica 0, but "a\x0a"b" on replica 1)"
            R"(|  "rate" is 0.1 on replica 0, but 0.10000001 on replica 1)"
            R"(|  "seed" is 3 on replica 0, but not set on replica 1)"
            R"(|  "twice #2" is false on replica 0, but true on replica 1)"
            R"(|  "extra" is missing on replica 0, but 4 on replica 1)"
            "|Start all workers with the same program and flags. 4");
}

TEST_CASE("an elastic strategy is made by name, or with its options second") {
  std::vector<std::string> log;
  const Options options{.replicas = 2, .log = [&](LogLevel, std::string_view line) { log.emplace_back(line); }};
  CHECK(run_named(" Elastic", options, place_on_host) == "0/2\n1/2\n");
  check_message(log.at(0), {"lockstep: ElasticMirrored: "});

  const auto size = [](auto& replica) { return replica.size(); };
  CHECK(ElasticMirrored<Cpu>{Cluster{}, {.replicas = 3, .log = ignore_log}}.run(size) == std::vector{3, 3, 3});
  CHECK_NOTHROW(ElasticMirrored<Cpu>(Cluster{}, {}));
  CHECK_THROWS_AS(ElasticMirrored<Cpu>(Cluster{}, {.min_workers = 2}), ConfigError);
}

}  // namespace lockstep::test
