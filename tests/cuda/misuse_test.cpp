// Mistakes that every replica finds, as they show in calls on GPU memory.
#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <future>
#include <lockstep/data/sampler.hpp>
#include <string>
#include <thread>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/checks.hpp"

namespace lockstep::test {

TEST_CASE("samplers that differ are found in a call on GPU memory") {
  Job job = start_gpu_job(GpuLayout::processes(2), [](GpuReplica& replica) {
    auto gradients = allocate<float>(replica, 8);
    const Sampler sampler{replica, {.size = 8, .global_batch = 4, .shuffle_seed = replica.rank()}};
    static_cast<void>(sampler.epoch(0).front());
    replica.all_reduce(gradients);
    Process::say("a step was taken");
    return "ok";
  });
  for (const std::size_t worker : {0U, 1U})
    check_message(job.worker(worker).finish(), {"ConfigError: ", "Sampler options differ"});
}

TEST_CASE("two threads in calls on GPU memory at once fail the job") {
  Job job = start_gpu_job(GpuLayout::processes(2), [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 8);
    // The chief makes no call, so the other's all-reduce lasts until its second thread has met it.
    while (replica.is_chief()) {
      replica.context()->throw_if_failed();
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    const auto other = std::async(std::launch::async, [&] {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds{1})) replica.synchronize();
    });
    replica.all_reduce(values);
    return "ok";
  });
  const auto lines = job.finish();
  CHECK(lines.size() == 2);
  for (const std::string& line : lines) check_message(line, {"ConfigError: ", "two threads are in calls"});
}

}  // namespace lockstep::test
