// Groups and messages on every strategy and transport, with real processes and sockets.
#include "conformance/groups.hpp"

#include <doctest/doctest.h>

#include <array>
#include <deque>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

std::vector<Layout> group_layouts() {
  return {{"single", {{1}}},
          Layout::threads(4),
          Layout::processes(4),
          Layout::tcp(4),
          {"multi", {{2}, {2, Transport::tcp}, {1}}}};
}

std::string groups_conform(CpuReplica& replica) {
  check_groups(replica, {.most_bytes = 2000, .only_largest = true});
  return "ok";
}

}  // namespace

TEST_CASE("messages and all_to_all conform, in small segments and past the staging buffer") {
  for (const Layout& layout : group_layouts()) {
    INFO(layout.name());
    for (const std::size_t largest : {std::size_t{1001}, std::size_t{40'001}}) {
      const auto body = [largest](CpuReplica& replica) {
        check_messages(replica, largest);
        return "ok";
      };
      check_all(Job{layout, body, {.segment_bytes = largest == 1001 ? 100 : 1 << 20}}.finish(), layout.replicas(),
                "ok");
    }
  }
}

TEST_CASE("all_to_all is right whichever of its buffers come from allocate") {
  const auto body = [](CpuReplica& replica) {
    constexpr std::size_t kPart = 5000;
    const std::size_t count = kPart * static_cast<std::size_t>(replica.size());
    std::array<std::vector<int>, 2> own{std::vector<int>(count), std::vector<int>(count)};
    std::array shared{allocate<int>(replica, count), allocate<int>(replica, count)};
    bool is_right = true;
    for (const int choice : {0, 1, 2, 3, 4}) {
      const bool shares_result = choice == 4 ? replica.rank() == 0 : choice / 2 == 1;
      const std::span<int> source = choice % 2 == 1 ? std::span<int>{shared[0]} : own[0];
      const std::span<int> result = shares_result ? std::span<int>{shared[1]} : own[1];
      std::iota(source.begin(), source.end(), choice + (replica.rank() * 100'000));
      replica.all_to_all(source, result);
      for (std::size_t at = 0; at < count; ++at) {
        const std::size_t sent_at = (static_cast<std::size_t>(replica.rank()) * kPart) + (at % kPart);
        is_right &= result[at] == choice + static_cast<int>((at / kPart * 100'000) + sent_at);
      }
    }
    return is_right ? "ok" : "wrong";
  };
  check_all(Job{Layout::processes(3), body}.finish(), 3, "ok");
}

TEST_CASE("groups conform where they overlap and nest") {
  for (const Layout& layout : group_layouts()) {
    INFO(layout.name());
    check_all(Job{layout, groups_conform, {.segment_bytes = 128}}.finish(), layout.replicas(), "ok");
  }
  const auto every_type = [](CpuReplica& replica) {
    auto group = replica.split(replica.rank() == 0 ? 0 : 1);
    return conformance(group, {.most_bytes = 1000, .trials = 1});
  };
  check_all(Job{Layout::mixed(), every_type}.finish(), 4, "ok");
}

TEST_CASE("groups conform in an elastic job") {
  const auto worker = [](const std::vector<std::string>& addresses, std::size_t rank) {
    return run_elastic(addresses, rank, true, {3, 3}, {.log = ignore_log}, groups_conform);
  };
  check_all(Job{3, worker}.finish(), 3, "ok");
}

TEST_CASE("groups and messages conform over encrypted links between real hosts") {
  const Hosts hosts{2};
  if (!hosts.exist()) return;
  std::vector<std::string> addresses;
  for (const std::size_t worker : {0U, 1U, 2U, 3U}) addresses.push_back(Hosts::address(worker / 2, worker));
  const auto body = [](CpuReplica& replica) {
    check_messages(replica, 40'001);
    return groups_conform(replica);
  };
  std::deque<Process> workers;
  for (std::size_t worker = 0; worker < addresses.size(); ++worker) {
    workers.emplace_back([&] {
      hosts.enter(worker / 2);
      return run_worker(addresses, worker, {.log = ignore_log}, body);
    });
  }
  for (Process& worker : workers) check_all(lines_of(worker.finish()), 1, "ok");
}

}  // namespace lockstep::test
