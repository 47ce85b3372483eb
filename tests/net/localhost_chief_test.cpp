// Kubeflow's PyTorchJob tells the chief that it is "localhost", and the others its name.
#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <thread>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"

namespace lockstep::test {

using namespace std::chrono_literals;

TEST_CASE("a chief that its launcher calls localhost is reached from other hosts, and so is its neighbour") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  for (const std::string strategy : {"multi", "elastic"}) {
    CAPTURE(strategy);
    Job job{4, [&](const std::vector<std::string>& /*loopback*/, std::size_t rank) {
              const std::size_t host = rank == 0 ? 0 : rank - 1;
              hosts.enter(host);
              set_variables({{"MASTER_ADDR", host == 0 ? "localhost" : Hosts::ip(0)},
                             {"MASTER_PORT", "23456"},
                             {"RANK", detail::text(rank)},
                             {"WORLD_SIZE", "4"},
                             {"LOCKSTEP_MIN_WORKERS", "4"},
                             {"LOCKSTEP_JOIN_TIMEOUT", "30"}});
              // Long enough for a worker that is not heard to be dropped.
              const Options options{.liveness_timeout = 2s, .algorithm = kUsesAllLinks, .log = ignore_log};
              return run_named(strategy, options, [](auto& replica) {
                std::this_thread::sleep_for(3s);
                return count_replicas(replica);
              });
            }};
    check_all(job.finish(), 4, "4");
  }
}

}  // namespace lockstep::test
