// Only on the doubles: one worker's abort ends the others' collectives with garbage, which none may take for a result.
#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <lockstep/base/clock.hpp>
#include <string>
#include <thread>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "cuda/support/training_step.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Returns once three workers have enqueued an all-reduce that the chief's stream never reaches. The others wait for
/// it, and worker 1 throws when it gets SIGUSR1.
class StuckJob {
 public:
  explicit StuckJob(const Options& options) : job_{start_gpu_job(GpuLayout::processes(3, options), work)} {
    for (const std::size_t rank : {0U, 1U, 2U}) REQUIRE(job_.worker(rank).next_line() == "enqueued");
  }

  [[nodiscard]] Process& worker(std::size_t rank) { return job_.worker(rank); }

 private:
  static std::string work(GpuReplica& replica) {
    static std::atomic<bool> must_throw{false};
    static_cast<void>(std::signal(SIGUSR1, [](int) { must_throw = true; }));
    auto values = allocate<float>(replica, 10);
    if (replica.is_chief()) must(cudaLaunchHostFunc(nullptr, [](void*) { wait_for_ever(); }, nullptr));
    replica.all_reduce(values);
    Process::say("enqueued");
    while (replica.rank() == 1) {
      must(!must_throw, "on purpose");
      std::this_thread::sleep_for(1ms);
    }
    Process::say(outcome_of([&] {
      replica.synchronize();
      return "synchronize returned";
    }));
    return "ended";
  }

  Job job_;
};

}  // namespace

TEST_CASE("a worker that hears late of a failure is not handed garbage meanwhile") {
  StuckJob job{{}};
  job.worker(0).signal(SIGSTOP);  // news goes by way of the chief
  const detail::TimePoint thrown = detail::Clock::now();
  job.worker(1).signal(SIGUSR1);
  std::this_thread::sleep_for(300ms);
  job.worker(0).signal(SIGCONT);
  const std::string outcome = job.worker(2).next_line();
  // On a very busy machine the news can be later than lockstep allows for.
  if (detail::Clock::now() - thrown < 750ms) check_message(outcome, {"ReplicaFailed", "on purpose"});
}

TEST_CASE("a result that an abort has spoilt gets past no meeting on the host, however late the news is") {
  const SharedFlag must_fail;
  Job job = start_gpu_job(GpuLayout::processes(3), [&](GpuReplica& replica) {
    const auto stream = detail::make_priority_stream();
    auto values = allocate<float>(replica, 10);
    if (replica.is_chief()) must(cudaLaunchHostFunc(stream.get(), [](void*) { wait_for_ever(); }, nullptr));
    const PendingDeviceGroup pending = replica.start(CallGroup{}.all_reduce(values), stream.get());
    if (replica.rank() == 2) pending.wait();  // the others synchronise a stream that does not depend on it
    Process::say("enqueued");
    const auto fail = std::async(std::launch::async, [&] {
      if (replica.rank() != 1) return;
      must_fail.wait();
      replica.context()->fail(Error{"on purpose"});
    });
    replica.synchronize();
    Process::say("synchronize returned");
    Process::say(outcome_of([&] { return detail::text("stored by ", replica.all_gather(0).size()); }));
    return "ended";
  });
  for (const std::size_t rank : {0U, 1U, 2U}) REQUIRE(job.worker(rank).next_line() == "enqueued");
  std::this_thread::sleep_for(200ms);  // in which a replica that did not wait for the group would join the gather
  job.worker(0).signal(SIGSTOP);       // news goes by way of the chief
  std::this_thread::sleep_for(200ms);
  must_fail.raise();
  std::string outcome = job.worker(2).next_line();
  job.worker(0).signal(SIGCONT);
  // It has returned with garbage, unless the machine is so busy that the chief had yet to stop.
  if (outcome == "synchronize returned") outcome = job.worker(2).next_line();
  check_message(outcome, {"Error", "on purpose"});
}

TEST_CASE("a worker that was frozen while the others aborted hears of that before it trusts its GPU") {
  StuckJob job{{.liveness_timeout = 2s}};
  job.worker(2).signal(SIGSTOP);
  job.worker(1).signal(SIGUSR1);
  static_cast<void>(job.worker(1).finish());
  job.worker(2).signal(SIGCONT);
  check_message(job.worker(2).next_line(), {"ReplicaFailed", "on purpose"});
}

TEST_CASE("without the check, workers whose chief has left each fail, though they cannot tell each other") {
  // Worker 1 enqueues before the chief leaves. Worker 2 does so afterwards, or else worker 1 does once more.
  const auto start = [](int latecomer) {
    GpuLayout layout = GpuLayout::processes(3, {.liveness_timeout = 2s, .gpu = {.check_calls = false}});
    layout.without_run = true;
    return start_gpu_job(layout, [=](GpuReplica& replica) {
      auto values = allocate<float>(replica, 10);
      if (replica.rank() == 1 || (replica.rank() == 2 && latecomer == 1)) replica.all_reduce(values);
      replica.barrier();
      if (replica.rank() == latecomer) {
        std::this_thread::sleep_for(latecomer == 1 ? 400ms : 1500ms);
        replica.all_reduce(values);
      }
      replica.synchronize();
      return "ended";
    });
  };
  Job first = start(1);
  Job second = start(2);
  for (Job* const job : {&first, &second}) {
    for (const std::size_t rank : {1U, 2U}) {
      check_message(job->worker(rank).finish(), {"PeerLost", job->worker_name(0) + " left the job"});
    }
  }
}

}  // namespace lockstep::test
