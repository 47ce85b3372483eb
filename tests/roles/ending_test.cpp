// The end of a parameter-server job. A task's links and the news of its failure take different ways to the chief.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <chrono>
#include <cstdint>
#include <lockstep/net/link/tcp_options.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "roles/tasks.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

[[nodiscard]] ServerOptions one_weight() {
  return {.tensors = {{"w", {1}}}, .update = [](const ParameterUpdate&) {}};
}

/// With no pull at the end, so that no worker waits for the update.
void take_only_step(ServerHandle<Cpu>& servers) {
  for ([[maybe_unused]] const Batch& batch : servers.batches({.size = 1, .global_batch = 1}, 1)) {
    servers.push(std::vector<float>{1});
  }
}

/// Ends an idle task's parameter-server links, but not the one on which its heartbeats are
/// answered.
void cut_links() {
  std::map<int, std::uint32_t> segments;  // received so far, by descriptor
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    const detail::TcpActivity activity = detail::tcp_activity(descriptor);
    if (activity.is_established && activity.segments_received != 0) segments[descriptor] = activity.segments_received;
  }
  const auto is_busy = [](const auto& each) {
    return detail::tcp_activity(each.first).segments_received > each.second + 6;  // more than late acknowledgements
  };
  while (std::erase_if(segments, is_busy) == 0) std::this_thread::sleep_for(10ms);
  for (const auto& [descriptor, received] : segments) ::shutdown(descriptor, SHUT_RDWR);
}

}  // namespace

TEST_CASE("a worker or a ps that fails last fails the job, though its link closes before the news has come") {
  for (const Role culprit : {Role::worker, Role::parameter_server}) {
    const auto fail_unheard = [] {
      cut_links();
      std::this_thread::sleep_for(100ms);
      throw std::runtime_error{"disk full"};
    };
    Tasks job{2, 1, [&](const Cluster& cluster) {
                ServerOptions training = one_weight();
                if (culprit != Role::worker) training.update = [&](const ParameterUpdate&) { fail_unheard(); };
                ParameterServer<Cpu> strategy{cluster, training, {.log = ignore_log}};
                strategy.run([&](ServerHandle<Cpu>& servers) {
                  take_only_step(servers);
                  if (culprit == Role::worker && servers.rank() == 1) fail_unheard();
                });
                return "ran";
              }};
    job.start_all();
    const std::string name = job.in_full(culprit == Role::worker ? 1 : 2);
    check_message(job["worker 0"].finish(), {"ReplicaFailed", name, "disk full"});
    if (culprit == Role::worker) check_message(job["ps 0"].finish(), {"ReplicaFailed", name, "disk full"});
  }
}

TEST_CASE("the chief does not wait for tasks that have finished and keep their strategies") {
  const Scratch scratch;
  Tasks job{2, 1, [&](const Cluster& cluster) {
              ParameterServer<Cpu> strategy{cluster, one_weight(), {.liveness_timeout = 1h, .log = ignore_log}};
              strategy.run(take_only_step);
              if (cluster.is_chief()) scratch.write("ended", "");
              await_file(scratch, "ended");
              return "ran";
            }};
  job.start_all();
  for (const char* const name : {"worker 0", "worker 1", "ps 0"}) CHECK(job[name].finish() == "ran");
}

TEST_CASE("the job ends without a worker whose links are cut while it is stuck") {
  Tasks job{2, 1, [](const Cluster& cluster) {
              ParameterServer<Cpu> strategy{cluster, one_weight(), {.liveness_timeout = 2s, .log = ignore_log}};
              strategy.run([](ServerHandle<Cpu>& servers) {
                take_only_step(servers);
                if (servers.rank() == 0) return;
                cut_links();
                wait_for_ever();
              });
              return "ran";
            }};
  job.start_all();
  for (const char* const name : {"worker 0", "ps 0"}) CHECK(job[name].finish() == "ran");
}

}  // namespace lockstep::test
