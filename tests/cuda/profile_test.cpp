// The trace and the summary of calls on GPU memory.
#include <doctest/doctest.h>

#include <string>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"
#include "support/trace.hpp"

namespace lockstep::test {

TEST_CASE("a replica whose GPU is late is the straggler, and the trace shows the other GPU waiting") {
  const Scratch scratch;
  const Options options{.trace = scratch.path("trace.json"), .summary = true, .log = say_log};
  for (const GpuLayout& layout : pairs(options)) {
    Job job = start_gpu_job(layout, [](GpuReplica& replica) {
      auto values = allocate<float>(replica, 100);
      replica.barrier();  // or, on a shared GPU, a cudaFree in the other's allocate may wait for the delays too
      for (int step = 0; step < 2; ++step) {
        for (int kernel = 0; kernel < 10 && replica.rank() == 1; ++kernel) delay(cudaStreamPerThread);
        replica.all_reduce(values, sum, cudaStreamPerThread);
        replica.synchronize(cudaStreamPerThread);
      }
      return "ok";
    });
    const std::string output = joined(job.finish());
    check_message(output, {"lockstep: ", "the straggler is replica 1", "\nok\n"});
    CHECK(seconds_after("waiting for others ", output) > 0.2);

    const Trace trace{*options.trace};
    const std::string call = "all_reduce(float x 100, sum) on GPU memory";
    const auto enqueued = trace.slices(0, "replica", "enqueue " + call);
    const auto ran = trace.slices(0, "GPU", call);
    REQUIRE(enqueued.size() == 2);
    REQUIRE(ran.size() == 2);
    CHECK(ran[1].number == enqueued[1].number);
    CHECK(ran[1].begin >= enqueued[1].begin);
    CHECK(ran[1].end - ran[0].begin > 0.3e6);
    CHECK(trace.slices(1, "GPU", call).size() == 2);
    CHECK(trace.slices(1, "replica", "synchronize").size() >= 2);
  }
}

TEST_CASE("between hosts, the summary weighs the GPUs' sums against the compute time") {
  const Options options{.transport = Transport::tcp, .summary = true, .log = say_log};
  Job job = start_gpu_job(GpuLayout::processes(2, options), [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 10'000);
    replica.all_reduce(values, sum, cudaStreamPerThread);
    replica.synchronize(cudaStreamPerThread);
    return "ok";
  });
  const std::string output = joined(job.finish());
  check_message(output, {"lockstep: ", "exact sums at every step would need the links for "});
  CHECK(output.find("by speed") == std::string::npos);
}

}  // namespace lockstep::test
