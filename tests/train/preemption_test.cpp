#include <doctest/doctest.h>

#include <csignal>
#include <lockstep/train/preemption.hpp>
#include <string>
#include <vector>

#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("SIGTERM or SIGUSR1 to any one worker stops all replicas at the same step") {
  for (const int signal : {SIGTERM, SIGUSR1}) {
    Job job{Layout::mixed(), [](CpuReplica& replica) {
              const Preemption preemption;
              int step = 0;
              while (!preemption.requested(replica)) {
                if (++step == 3 && replica.local_rank() == 0) Process::say("training");
              }
              expect(preemption.requested(replica));
              return std::to_string(step);
            }};
    for (std::size_t worker = 0; worker < job.workers(); ++worker)
      REQUIRE(job.worker(worker).next_line() == "training");
    job.worker(signal == SIGTERM ? 1 : 0).signal(signal);
    const std::vector<std::string> steps = job.finish();
    CHECK(std::stoi(steps.at(0)) >= 3);
    check_all(steps, 4, steps[0]);
  }
}

TEST_CASE("the signals are the process's own again after the last Preemption, and in a forked child") {
  const auto terminated = [] { return static_cast<void>(std::raise(SIGTERM)), std::string{"alive"}; };
  Process parent{[&] {
    {
      const Preemption outer;
      {
        const Preemption inner;
      }
      Process::say(terminated());
      Process::say(Process{terminated}.finish());
    }
    return terminated();
  }};
  CHECK(parent.next_line() == "alive");
  CHECK(has(parent.next_line(), "[signal 15"));
  CHECK(has(parent.finish(), "[signal 15"));
}

}  // namespace lockstep::test
