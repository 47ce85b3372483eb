// Groups and messages on every strategy and transport, with real processes and sockets.
#include "conformance/groups.hpp"

#include <doctest/doctest.h>

#include <deque>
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
