// Heartbeats wait behind neither data nor a log.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <lockstep/net/link/security_handshake.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

constexpr auto kShortLiveness = 3s;

/// Twice that limit's worth of a slow link.
constexpr std::size_t kSlowFloats = 750'000;
constexpr const char* kSlowDown = "tc qdisc add dev eth0 root tbf rate 4mbit burst 16kb latency 300ms";

/// What `transfer` returns, if it took longer than the limit.
std::string outlasting_limit(const std::function<std::string()>& transfer) {
  const auto began = std::chrono::steady_clock::now();
  const std::string result = transfer();
  return std::chrono::steady_clock::now() - began > kShortLiveness ? result : "the link was not slow";
}

bool are_all(const std::vector<float>& values, float expected) {
  return std::ranges::count(values, expected) == std::ssize(values);
}

std::string reduce_slowly(CpuReplica& replica) {
  return outlasting_limit([&] {
    std::vector<float> values(kSlowFloats, 1);
    replica.all_reduce(values);
    return are_all(values, 2) ? "right" : "wrong";
  });
}

/// The ps says what it gets.
std::string push_slowly(std::size_t task, const Options& options) {
  std::size_t ones = 0;
  const auto count = [&](const ParameterUpdate& part) {
    ones += static_cast<std::size_t>(std::ranges::count(part.gradients, 1.0F));
  };
  ParameterServer<Cpu> strategy{
      Cluster::from_flags(Hosts::address(1, 1), Hosts::address(0, 0), task == 0 ? "worker" : "ps", 0),
      {.tensors = {{"weights", {kSlowFloats}}}, .update = count},
      options};
  return outlasting_limit([&] {
    strategy.run([](auto& servers) {
      const std::vector<float> gradients(kSlowFloats, 1);
      for ([[maybe_unused]] const auto& batch : servers.batches({.size = 1, .global_batch = 1}, 1)) {
        servers.push(gradients);
      }
    });
    return task == 0 || ones == kSlowFloats ? "right" : "wrong";
  });
}

}  // namespace

TEST_CASE("a chief whose log blocks in a warning is not taken for frozen") {
  for (const bool is_elastic : {false, true}) {
    CAPTURE(is_elastic);
    const Gate log_is_read;
    const auto block = [&](LogLevel level, std::string_view line) {
      say_warnings(level, line);
      if (level == LogLevel::warning) log_is_read.wait();
    };
    const auto train = [&](CpuReplica& replica) {
      say_running(replica);
      log_is_read.wait();
      return count_replicas(replica);
    };
    const Ports ports{2};
    const auto start_rank = [&](int rank) {
      return Process{
          [&] { return run_in({ports.addresses(), rank}, is_elastic, {.liveness_timeout = 2s, .log = block}, train); }};
    };
    std::array workers{start_rank(0), start_rank(1)};
    for (Process& worker : workers) REQUIRE(worker.next_line() == "running");

    const detail::File stranger = connect_to(ports[0]);
    const std::string greeting = detail::encode(detail::Greeting{});
    ::send(stranger.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
    check_message(workers[0].next_line(), {"lockstep: warning:", "another key"});
    std::this_thread::sleep_for(3s);
    log_is_read.open();
    for (Process& worker : workers) CHECK(worker.finish() == "2\n");
  }
}

TEST_CASE("a collective or a push that fills a slow link for longer than the liveness limit ends no job") {
  const std::array networks{Hosts{2}, Hosts{2}, Hosts{2}};
  if (!networks[0].exist()) return;
  for (const Hosts& hosts : networks) REQUIRE((hosts.run(0, kSlowDown) && hosts.run(1, kSlowDown)));
  const auto program_on = [&](std::size_t network) {
    return [&, network](const std::vector<std::string>& /*loopback*/, std::size_t rank) {
      networks[network].enter(rank);
      const Options options{.liveness_timeout = kShortLiveness, .log = ignore_log};
      if (network == 2) return push_slowly(rank, options);
      const Cluster cluster{{Hosts::address(0, 0), Hosts::address(1, 1)}, static_cast<int>(rank)};
      int groups = 0;
      return run_in(cluster, network == 1, options,
                    [&](CpuReplica& replica) { return ++groups == 1 ? reduce_slowly(replica) : "a new group"; });
    };
  };
  std::array jobs{Job{2, program_on(0)}, Job{2, program_on(1)}, Job{2, program_on(2)}};
  for (Job& job : jobs) check_all(job.finish(), 2, "right");
}

}  // namespace lockstep::test
