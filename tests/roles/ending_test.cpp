// The end of a parameter-server job. A task's links and the news of its failure take different ways to the chief.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <chrono>
#include <csignal>
#include <lockstep/roles/parameter_server.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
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

/// Of a worker's sockets, only its links to the dispatcher and the ps tasks are probed by the kernel.
void cut_links() {
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int is_probed = 0;
    socklen_t size = sizeof is_probed;
    if (::getsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &is_probed, &size) == 0 && is_probed != 0) {
      ::shutdown(descriptor, SHUT_RDWR);
    }
  }
}

}  // namespace

TEST_CASE("a worker or a ps that fails last fails the job, though its link closes before the news has come") {
  for (const Role culprit : {Role::worker, Role::parameter_server}) {
    const Scratch scratch;
    // Worker 2 is killed when it has finished. The chief's warning of that holds up the thread that hears all news.
    const auto slow_log = [&](LogLevel, std::string_view line) {
      if (line.find("goes on without") == std::string_view::npos) return;
      scratch.write("deaf", "");
      std::this_thread::sleep_for(400ms);
    };
    const auto fail_unheard = [&] {
      await_file(scratch, "deaf");
      std::this_thread::sleep_for(100ms);
      throw std::runtime_error{"disk full"};
    };
    Tasks job{3, 1, [&](const Cluster& cluster) {
                ServerOptions training = one_weight();
                if (culprit != Role::worker) training.update = [&](const ParameterUpdate&) { fail_unheard(); };
                ParameterServer<Cpu> strategy{cluster, training, {.log = slow_log}};
                strategy.run([&](ServerHandle<Cpu>& servers) {
                  take_only_step(servers);
                  if (culprit == Role::worker && servers.rank() == 1) fail_unheard();
                });
                if (cluster.rank() == 2) static_cast<void>(std::raise(SIGKILL));
                return "ran";
              }};
    job.start_all();
    const std::string name = job.in_full(culprit == Role::worker ? 1 : 3);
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
