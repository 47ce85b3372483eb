// A training step that the host only enqueues, as it is and as a graph.
#include <doctest/doctest.h>

#include <chrono>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/training_step.hpp"

namespace lockstep::test {

TEST_CASE("a steady step waits for no other host and for no GPU, and its graph gives the same weights") {
  const Options options{.progress_timeout = std::chrono::seconds{30} * patience()};
  check_steps_and_replays(GpuLayout::processes(2, options), small_models().front(), {.bucket_bytes = 10'000});
  check_steps_and_replays(GpuLayout::single(options), small_models().back(), {});
}

TEST_CASE("replicas that are threads replay their graphs") {
  if (!has_gpus(2, "graphs with NCCL between threads")) return;
  check_ok(GpuLayout::mirror({.replicas = 2}), 2, [](GpuReplica& replica) {
    TrainingStep step{replica, small_models().back(), {.bucket_bytes = 20'000}};
    const DeviceGraph graph = step.capture();
    for (int replay = 0; replay < 2; ++replay) graph.replay(step.stream());
    step.checked_weights(2);
    return "ok";
  });
}

TEST_CASE("a worker that is killed while the host runs ahead is named, with steps and with replays") {
  check_killed_worker(2, small_models().back());
}

}  // namespace lockstep::test
