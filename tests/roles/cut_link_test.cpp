// A parameter-server job on hosts of its own, whose network fails between two tasks only.
#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <lockstep/roles/parameter_server.hpp>
#include <string>
#include <vector>

#include "roles/tasks.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("a link to a ps that is cut in the middle of a push is a named error, while both still reach the chief") {
  using namespace std::chrono_literals;
  using detail::text;
  constexpr std::size_t kWeights = 4'000'000;
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  // Worker 1 and the ps lose each other once a quarter of the push has passed.
  const std::string is_cut = Hosts::ip(2) + " quota name \"passed\" drop; };";
  REQUIRE_MESSAGE(hosts.run(1, text("nft 'table ip cut { quota passed { over ", kWeights, " bytes; }; ",
                                    "chain in { type filter hook input priority 0; ip saddr ", is_cut,
                                    " chain out { type filter hook output priority 0; ip daddr ", is_cut, " }'")),
                  "is nftables installed?");

  const Scratch scratch;
  Job job{3, [&](const std::vector<std::string>& /*loopback*/, std::size_t task) {
            hosts.enter(task);
            const Cluster cluster =
                Cluster::from_flags(Hosts::address(2, 2), Hosts::address(0, 0) + "," + Hosts::address(1, 1),
                                    task == 2 ? "ps" : "worker", static_cast<int>(task % 2));
            const auto update = [](const ParameterUpdate& part) {
              for (std::size_t index = 0; index < part.weights.size(); ++index)
                part.weights[index] += part.gradients[index];
            };
            // A wait that outlasts the liveness limit by much would end as a Timeout instead.
            ParameterServer<Cpu> strategy{cluster,
                                          {.tensors = {{"w", {kWeights}}}, .update = update},
                                          {.liveness_timeout = 3s, .progress_timeout = 8s, .log = ignore_log}};
            std::vector<float> values(kWeights, 1);
            strategy.run([&](ServerHandle<Cpu>& servers) {
              for ([[maybe_unused]] const Batch& batch : servers.batches({.size = 2, .global_batch = 1}, 1)) {
                if (servers.is_chief()) await_file(scratch, "failed");
                servers.push(values);
              }
              servers.pull(values);
            });
            return task == 2 ? std::string{"served"}
                             : text(static_cast<int>(values.front()), " ", static_cast<int>(values.back()));
          }};
  const std::string lost = text("has lost its link to ps 0 (", Hosts::address(2, 2), ")");
  check_message(job.worker(1).finish(), {"PeerLost", lost, "nothing was heard on it for 3 s"});
  scratch.write("failed", "");
  CHECK(job.worker(0).finish() == "2 2");  // the chief has done both batches, and the partial push counts for nothing
  CHECK(job.worker(2).finish() == "served");
}

}  // namespace lockstep::test
