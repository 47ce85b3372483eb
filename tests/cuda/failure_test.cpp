// A job on GPUs fails as loudly as one on the CPU.
#include <doctest/doctest.h>

#include <bit>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

void check_all_say(Job& job, std::initializer_list<std::string> parts) {
  const std::vector<std::string> outcomes = job.finish();
  REQUIRE(!outcomes.empty());
  for (const std::string& outcome : outcomes) check_message(outcome, parts);
}

void check_mismatch(const GpuLayout& layout, const std::function<void(GpuReplica&, DeviceSpan<float>)>& calls,
                    std::initializer_list<std::string> parts) {
  Job job = start_gpu_job(layout, [&](GpuReplica& replica) {
    auto values = allocate<float>(replica, 100);
    calls(replica, values);
    return "ended";
  });
  check_all_say(job, parts);
}

/// Both workers enqueue an all-reduce that worker 1's stream never reaches. Worker 0 then calls `wait`, and worker 1
/// gets `signal`. Returns what worker 0 ends with.
std::string outcome_after(int signal, const std::function<void(GpuReplica&, DeviceSpan<float>)>& wait) {
  Job job = start_gpu_job(GpuLayout::processes(2, {.liveness_timeout = 3s * patience()}), [&](GpuReplica& replica) {
    auto values = allocate<float>(replica, 1000);
    replica.all_reduce(values);
    replica.synchronize();
    if (!replica.is_chief()) must(cudaLaunchHostFunc(nullptr, [](void*) { wait_for_ever(); }, nullptr));
    replica.all_reduce(values);
    Process::say("enqueued");
    if (!replica.is_chief()) wait_for_ever();
    wait(replica, values);
    return "ended";
  });
  REQUIRE(job.worker(0).next_line() == "enqueued");
  REQUIRE(job.worker(1).next_line() == "enqueued");
  job.worker(1).signal(signal);
  const std::string outcome = job.worker(0).finish();
  check_message(outcome, {"PeerLost: lockstep: " + job.worker_name(1) + " is lost"});
  return outcome;
}

}  // namespace

TEST_CASE("different calls are named before anything is enqueued") {
  for (const GpuLayout& layout : pairs()) {
    check_mismatch(
        layout,
        [](GpuReplica& replica, auto values) { replica.all_reduce(values.subspan(0, replica.is_chief() ? 100 : 99)); },
        {"Mismatch: lockstep: collective #", "is at all_reduce(float x 100, sum) on GPU memory, but replica 1",
         "is at all_reduce(float x 99, sum) on GPU memory"});
  }
  const GpuLayout threads = GpuLayout::mirror({.devices = {0, 0}});
  check_mismatch(threads,
                 [](GpuReplica& replica, auto values) { replica.is_chief() ? replica.broadcast(values) : void(); },
                 {"Mismatch", "broadcast(float x 100, root 0) on GPU memory", "replica 1 is at the end of run()"});
  check_mismatch(threads,
                 [](GpuReplica& replica, auto values) {
                   std::vector<float> host(100);
                   replica.is_chief() ? replica.all_reduce(values) : replica.all_reduce(host);
                 },
                 {"Mismatch", "sum) on GPU memory, but replica 1 is at all_reduce(float x 100, sum)."});
}

TEST_CASE("the call in which groups differ is named") {
  const auto start = [](GpuReplica& replica, DeviceSpan<float> values, std::size_t calls, Op last) {
    CallGroup group;
    for (std::size_t call = 0; call < calls; ++call)
      group.all_reduce(values.subspan(call * 10, 10), call == 2 ? last : sum);
    replica.start(group).wait();
  };
  check_mismatch(GpuLayout::processes(2),
                 [&](GpuReplica& replica, auto values) { start(replica, values, 4, replica.is_chief() ? sum : max); },
                 {"Mismatch", "differs at call 3 of its group", "has all_reduce(float x 10, sum), but replica 1",
                  "has all_reduce(float x 10, max)"});
  check_mismatch(GpuLayout::mirror({.devices = {0, 0}}),
                 [&](GpuReplica& replica, auto values) { start(replica, values, replica.is_chief() ? 2 : 3, sum); },
                 {"Mismatch", "replica 0 has only 2 calls, but replica 1 has all_reduce(float x 10, sum)"});
}

TEST_CASE("without the check, the end of run still finds that calls differed") {
  check_mismatch(GpuLayout::processes(2, {.gpu = {.check_calls = false}}),
                 [](GpuReplica& replica, auto values) {
                   replica.all_reduce(values.subspan(0, 0), replica.is_chief() ? sum : max);
                 },
                 {"Mismatch", "have made different calls on GPU memory", "gpu.check_calls"});
}

TEST_CASE("replicas that pass the same memory are told so") {
  Job job = start_gpu_job(GpuLayout::mirror({.devices = {0, 0}}), [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 100);
    const auto global = replica.broadcast(std::bit_cast<std::uintptr_t>(values.data()));
    replica.all_reduce(device_span(std::bit_cast<float*>(global), 100));
    return "ended";
  });
  check_all_say(job, {"Error: lockstep: replica ", "passed the same memory", "globals"});
}

TEST_CASE("a killed worker wakes one in synchronize") {
  outcome_after(SIGKILL, [](GpuReplica& replica, auto) {
    replica.synchronize();
    Process::say("synchronize returned");
  });
}

TEST_CASE("a killed worker wakes one in its own cudaMemcpy") {
  outcome_after(SIGKILL, [](GpuReplica&, DeviceSpan<float> values) {
    float first = 0;
    must(cudaMemcpy(&first, values.data(), sizeof first, cudaMemcpyDeviceToHost));
  });
}

TEST_CASE("a frozen worker wakes one in its own cudaDeviceSynchronize") {
  const std::string outcome = outcome_after(SIGSTOP, [](GpuReplica&, auto) { must(cudaDeviceSynchronize()); });
  check_message(outcome, {"PeerLost", detail::text("nothing was heard from it for ", 3 * patience(), " s")});
}

TEST_CASE("a worker whose last call only sends does not fail one whose GPU is far behind") {
  using Send = std::function<void(GpuReplica&, DeviceSpan<int>)>;
  const auto start = [](bool checks_calls, int expected, const Send& send) {
    GpuLayout layout =
        GpuLayout::processes(2, {.liveness_timeout = 2s * patience(), .gpu = {.check_calls = checks_calls}});
    layout.without_run = true;  // the end of run() would hold the chief back
    return start_gpu_job(layout, [=](GpuReplica& replica) {
      const Tensor<int> values{100};
      send(replica, values.span());  // NCCL connects, and loads its kernels
      replica.synchronize();
      values.fill(replica.rank() + 5, nullptr);
      if (!replica.is_chief()) {
        must(cudaLaunchHostFunc(nullptr, [](void*) { std::this_thread::sleep_for(3500ms * patience()); }, nullptr));
      }
      send(replica, values.span());
      return values.holds(replica.is_chief() ? 5 : expected, replica, nullptr) ? "ok" : "wrong";
    });
  };
  Job broadcast = start(true, 5, [](GpuReplica& replica, auto values) { replica.broadcast(values); });
  Job reduce = start(false, 11, [](GpuReplica& replica, auto values) { replica.reduce(values, sum, 1); });
  for (Job* const job : {&broadcast, &reduce}) check_all(job->finish(), 2, "ok");  // two at a time fit a small GPU
  Job native = start(true, 5, [](GpuReplica& replica, auto values) {
    replica.device().with_nccl([&](ncclComm_t communicator, cudaStream_t stream) {
      return ncclBroadcast(values.data(), values.data(), values.size(), ncclInt32, 0, communicator, stream);
    });
  });
  Job empty =
      start(true, 6, [](GpuReplica& replica, auto values) { replica.all_reduce(device_span(values.data(), 0)); });
  for (Job* const job : {&native, &empty}) check_all(job->finish(), 2, "ok");
}

TEST_CASE("a new strategy works after one has failed") {
  Process process{[] {
    const int second = Cuda::available() > 1 ? 1 : 0;
    const auto attempt = [second](bool throws) {
      return run_on_gpus({"mirror"}, {.devices = {0, second}, .log = ignore_log}, [throws](GpuReplica& replica) {
        auto values = upload(replica, std::vector{2});
        replica.all_reduce(values);
        must(!throws || replica.is_chief());
        replica.all_reduce(values);
        return std::to_string(download(replica, values)[0]);
      });
    };
    must(outcome_of([&] { return attempt(true); }).starts_with("exception"));
    return attempt(false);
  }};
  CHECK(process.finish() == "8\n8\n");
}

}  // namespace lockstep::test
