// Only on the doubles: faults of the GPU, the network and NCCL itself, and what the back end does and leaves behind.
#include <doctest/doctest.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <lockstep/core/progress_limit.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "doubles/control.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using doubles::counters;

/// The set-up's own all-reduce is the first.
GpuLayout with_blocked_network(const GpuLayout& layout) { return layout.with("CUDA_DOUBLE_BLOCKED_FROM", "2"); }

std::string reduce_and_wait(GpuReplica& replica) {
  auto values = allocate<float>(replica, 10);
  replica.all_reduce(values);
  replica.synchronize();
  return "ended";
}

/// What is left once a strategy on two GPUs has run `body` and ended.
std::string leftovers(const GpuBody& body) {
  return Process{[&] {
           static_cast<void>(
               outcome_of([&] { return run_on_gpus({"mirror"}, {.replicas = 2, .log = ignore_log}, body); }));
           const doubles::Counters left = counters();
           return detail::text(left.live_allocations + left.live_host_allocations + left.live_streams +
                                   left.live_events + left.live_communicators + left.live_graphs,
                               " live, ", left.clean_destroys, " destroyed, ", left.aborts, " aborted");
         }}
      .finish();
}

}  // namespace

TEST_CASE("a collective that never ends is named after the progress limit") {
  for (const std::string& outcome :
       start_gpu_job(with_blocked_network(GpuLayout::processes(2, {.progress_timeout = 2s})), reduce_and_wait)
           .finish()) {
    check_message(outcome, {"Timeout", "all_reduce(float x 10, sum) on GPU memory, but it has not ended in 2 s",
                            "All replicas have enqueued it", "NCCL_DEBUG=INFO"});
  }
}

TEST_CASE("a stream that never ends is a timeout, and a failed kernel an error on every replica") {
  const auto hangs = [](GpuReplica& replica) {
    must(cudaLaunchHostFunc(nullptr, [](void*) { wait_for_ever(); }, nullptr));
    replica.synchronize();
    return "ended";
  };
  check_message(
      start_gpu_job(GpuLayout::single({.liveness_timeout = 0.2s, .progress_timeout = 1s}), hangs).finish().at(0),
      {"Timeout", "has waited for 1 s for a stream that holds no collective"});
  const auto faults = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 10);
    if (replica.rank() == 1) must(doubles::enqueue_fault(nullptr));
    replica.all_reduce(values);
    static_cast<void>(cudaDeviceSynchronize());
    return "ended";
  };
  for (const std::string& outcome : start_gpu_job(GpuLayout::processes(2), faults).finish()) {
    check_message(outcome, {"Error: lockstep: replica 1 (worker 1", "cudaErrorIllegalAddress", "compute-sanitizer"});
  }
}

TEST_CASE("waits for the GPU follow a ProgressLimit") {
  const auto slow_kernels = [](GpuReplica& replica) {
    const auto enqueue_slow_kernel = [] {
      must(cudaLaunchHostFunc(nullptr, [](void*) { std::this_thread::sleep_for(1500ms); }, nullptr));
    };
    const ProgressLimit limit{replica, 1h};
    auto values = allocate<float>(replica, 10);
    enqueue_slow_kernel();
    replica.synchronize();  // the replica's own deadline
    enqueue_slow_kernel();
    replica.all_reduce(values);
    replica.synchronize();  // the watchdog's
    return "ended";
  };
  Job excused = start_gpu_job(GpuLayout::processes(2, {.progress_timeout = 1s}), slow_kernels);
  Job shortened = start_gpu_job(with_blocked_network(GpuLayout::processes(2)), [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 10);
    const ProgressLimit limit{replica, 2s};
    replica.all_reduce(values);
    replica.synchronize();
    return "ended";
  });
  check_all(excused.finish(), 2, "ended");
  for (const std::size_t worker : {0U, 1U}) {
    check_message(lines_of(shortened.worker(worker).finish()).back(),
                  {"Timeout", "it has not ended in 2 s", "raise the open lockstep::ProgressLimit"});
  }
}

TEST_CASE("when NCCL sees a dead worker too, the error still names it") {
  const GpuLayout layout =
      GpuLayout::processes(3, {.gpu = {.check_calls = false}}).with("CUDA_DOUBLE_REMOTE_ERROR", "1");
  Job job = start_gpu_job(layout, [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 10);
    replica.barrier();
    if (replica.rank() == 2) ::raise(SIGKILL);
    replica.all_reduce(values);
    replica.synchronize();
    return "ended";
  });
  for (const std::size_t survivor : {0U, 1U}) {
    check_message(job.worker(survivor).finish(), {"PeerLost: lockstep: " + job.worker_name(2) + " is lost"});
  }
}

TEST_CASE("without the check, a worker that leaves early is still named") {
  GpuLayout layout = GpuLayout::processes(2, {.liveness_timeout = 2s, .gpu = {.check_calls = false}});
  layout.without_run = true;
  Job job = start_gpu_job(layout, [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 10);
    if (replica.is_chief()) replica.all_reduce(values);
    replica.synchronize();
    return "ended";
  });
  check_message(job.worker(0).finish(), {"PeerLost", job.worker_name(1) + " left the job"});
}

TEST_CASE("an abort that hangs is logged, calls on_stuck, and holds up neither the error nor the end") {
  const Options options{
      .replicas = 2,
      .liveness_timeout = 0.5s,
      .progress_timeout = 2s,
      .log = say_log,
      .gpu = {.on_stuck = [](std::string_view cause) { throw std::runtime_error{detail::text("stuck: ", cause)}; }}};
  auto lines = start_gpu_job(with_blocked_network(GpuLayout::mirror(options)).with("CUDA_DOUBLE_ABORT_HANGS", "1"),
                             reduce_and_wait)
                   .finish();
  // On a busy machine, a replica can be late for so short a liveness limit.
  std::erase_if(lines, [](const std::string& line) { return line.find("goes on waiting") != std::string::npos; });
  REQUIRE(lines.size() == 5);
  check_message(lines[1], {"lockstep: warning: the job has failed", "end with garbage", "has not ended in 2 s"});
  check_message(lines[2], {"lockstep: warning: NCCL has not let go of the GPU 0.5 s after", "end this process"});
  check_message(lines[3], {"lockstep: warning: the option on_stuck threw", "stuck: replica ", "has not ended in 2 s"});
  check_message(lines[4], {"Timeout"});
}

TEST_CASE("a worker whose CUDA runtime has shut down does not fail the others") {
  GpuLayout layout = GpuLayout::processes(2, {.liveness_timeout = 2s});
  layout.without_run = true;
  check_ok(layout, 2, [](GpuReplica& replica) {
    if (replica.rank() == 1) must(doubles::enqueue_fault(nullptr, cudaErrorCudartUnloading));
    static_cast<void>(replica.start(CallGroup{}));
    std::this_thread::sleep_for(500ms);
    replica.barrier();
    return "ok";
  });
}

TEST_CASE("a teardown that hangs does not hold up the end of a good run") {
  const GpuLayout layout = GpuLayout::mirror({.replicas = 2, .liveness_timeout = 0.5s});
  check_all(start_gpu_job(layout.with("CUDA_DOUBLE_DESTROY_HANGS", "1"), reduce_and_wait).finish(), 2, "ended");
}

TEST_CASE("a good run ends in order, a failed one aborts, and neither leaves anything") {
  CHECK(leftovers(reduce_and_wait) == "0 live, 2 destroyed, 0 aborted");
  CHECK(leftovers([](GpuReplica& replica) {
          must(replica.is_chief());
          return reduce_and_wait(replica);
        }) == "0 live, 0 destroyed, 2 aborted");
}

TEST_CASE("a buffer is freed at the next allocate, or by itself once its strategy is gone") {
  Process process{[] {
    std::optional<DeviceBuffer<float>> survivor;
    static_cast<void>(run_on_gpus({"mirror"}, {.replicas = 1, .log = ignore_log}, [&](GpuReplica& replica) {
      const long before = counters().live_allocations;
      static_cast<void>(allocate<float>(replica, 10));
      must(counters().live_allocations == before + 1, "that dropping a buffer does not call cudaFree");
      survivor = allocate<float>(replica, 10);
      must(counters().live_allocations == before + 1 && download(replica, *survivor) == std::vector<float>(10));
      must(outcome_of([&] {
             return std::to_string(allocate<float>(replica, std::size_t{1} << 40U).size());
           }).starts_with("Error: lockstep: allocating 4398046511104 bytes of GPU memory failed"));
      return "";
    }));
    const long held = counters().live_allocations;
    survivor.reset();
    return detail::text(held, " then ", counters().live_allocations);
  }};
  CHECK(process.finish() == "1 then 0");
}

TEST_CASE("a group is one launch; nothing blocks; kernels are preloaded and move 16 bytes at a time") {
  check_ok(GpuLayout::mirror({.replicas = 2}), 2, [](GpuReplica& replica) {
    auto floats = allocate<float>(replica, 4096);
    auto halves = allocate<bf16>(replica, 4096);
    CallGroup group;
    for (std::size_t tensor = 0; tensor < 64; ++tensor) group.all_reduce(device_span(floats).subspan(tensor * 64, 64));
    const auto snapshot = [&] {
      replica.synchronize();
      replica.barrier();
      const doubles::Counters now = counters();
      replica.barrier();
      return now;
    };
    const doubles::Counters before = snapshot();
    replica.start(group).wait();
    must(snapshot().nccl_launches == before.nccl_launches + 2);
    replica.all_reduce(halves, mean);
    replica.all_reduce(floats, max);
    must(replica.device().norm(floats).finite);
    const doubles::Counters after = snapshot();
    must(after.wide_accesses > 0 && after.narrow_accesses == 0 && after.kernels_not_preloaded == 0);
    must(after.stream_synchronizes + after.device_synchronizes + after.event_synchronizes == 0);
    return "ok";
  });
}

}  // namespace lockstep::test
