// Workers that run out of address space, as under `ulimit -v`. Whichever thread meets the limit, none may abort.
#include <doctest/doctest.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <functional>
#include <lockstep/lockstep.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <set>
#include <string>
#include <vector>

#include "large/memory.hpp"
#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::text;

constexpr std::size_t kSteps = 8;
constexpr std::size_t kPlenty = std::size_t{4} << 30U;

/// The main thread's stack counts too, and a stack that cannot grow is a signal in any program.
[[gnu::noinline]] void grow_stack() {
  std::array<volatile char, std::size_t{1} << 20U> bytes{};
  bytes.front() = bytes.back();
}

/// Takes all that the heap has left, for good.
void exhaust_heap() {
  allow_only(0);
  for (std::size_t bytes = 4096; bytes != 0; bytes -= 8) {
    for (void* volatile taken = &bytes; taken != nullptr;) taken = std::malloc(bytes);  // NOLINT(*-unix.Malloc)
  }
}

/// Trains, and calls its last argument before each step.
using Trainer = std::function<void(const std::vector<std::string>&, std::size_t, const Scratch&,
                                   const std::function<void(std::size_t)>&)>;

[[nodiscard]] Options options_for(const Scratch& scratch, std::size_t rank, int replicas) {
  Options options{.replicas = replicas, .join_timeout = 2s, .liveness_timeout = 2s, .log = ignore_log};
  options.progress_timeout = 5s;
  options.status = scratch.path(text("status", rank));
  return options;
}

/// With the threads of replicas, asynchronous calls, a data set and checkpoints.
void train(CpuReplica& replica, const Scratch& scratch, const std::function<void(std::size_t)>& before_step) {
  std::vector<float> weights(1000);
  const std::vector<float> examples(8 * kSteps, 1);
  const State state{replica, TensorList{}.replicated("weights", weights)};
  Checkpoints checkpoints{state, scratch.path("saved"), {.background = true}};
  auto data = distribute(replica, examples, {.global_batch = 8, .prefetch = 2, .map_threads = 2},
                         [](float value) { return std::vector<float>(100, value); });
  CallGroup group;
  group.all_reduce(weights);
  for (const auto& batch : data) {
    if (replica.local_rank() == 0) before_step(batch.step);
    replica.start(group).wait();
    checkpoints.save(batch.step + 1);
  }
  checkpoints.wait();
}

template <class Strategy>
void train_mirrored(const std::vector<std::string>& addresses, std::size_t rank, const Scratch& scratch,
                    const std::function<void(std::size_t)>& before_step) {
  const Cluster cluster = Cluster::from_flags("", addresses[0] + "," + addresses[1], "worker", static_cast<int>(rank));
  Strategy strategy{cluster, options_for(scratch, rank, 2)};
  strategy.run([&](auto& replica) {
    CpuReplica any{replica};
    train(any, scratch, before_step);
  });
}

void train_served(const std::vector<std::string>& addresses, std::size_t rank, const Scratch& scratch,
                  const std::function<void(std::size_t)>& before_step) {
  const auto update = [&](const ParameterUpdate& part) { before_step(part.step); };
  ParameterServer<Cpu> strategy{Cluster::from_flags(addresses[1], addresses[0], rank == 0 ? "worker" : "ps", 0),
                                {.tensors = {{"w", {1000}}}, .update = update},
                                options_for(scratch, rank, 1)};
  strategy.run([&](ServerHandle<Cpu>& servers) {
    std::vector<float> weights(1000);
    for (const Batch& batch : servers.batches({.size = kSteps, .global_batch = 1}, 1)) {
      before_step(batch.step);
      servers.pull(weights);
      servers.push(weights);
    }
  });
}

/// Two tasks, of which `victim` may map only `bytes` more, and exhausts its heap at step `fatal_step`. Returns "done"
/// or "failed" for the victim.
std::string run_limited(const Trainer& trainer, std::size_t victim, std::size_t bytes,
                        std::size_t fatal_step = kSteps) {
  const Scratch scratch;
  Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            grow_stack();
            // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far
            ::mallopt(M_ARENA_MAX, 1);  // or each thread has a reserve of its own
            const std::function<void(std::size_t)> before_step = [&](std::size_t step) {
              if (rank == victim && step == fatal_step) exhaust_heap();
            };
            const char* outcome = "done";
            if (rank == victim) allow_only(bytes);
            try {
              trainer(addresses, rank, scratch, before_step);
            } catch (const std::exception&) {
              outcome = "failed";
            }
            set_limit(RLIM_INFINITY);
            return std::string{outcome};
          }};
  std::array<std::string, 2> outcomes;
  for (const std::size_t rank : {victim, 1 - victim}) {
    outcomes[rank] = job.worker(rank).finish();
    CHECK_MESSAGE((outcomes[rank] == "done" || outcomes[rank] == "failed"), "task ", rank, ": ", outcomes[rank]);
  }
  return outcomes[victim];
}

void check_never_aborts(const Trainer& trainer) {
  int failures = 0;
  for (const std::size_t victim : {0U, 1U}) {
    CAPTURE(victim);
    CHECK(run_limited(trainer, victim, kPlenty) == "done");
    for (const std::size_t step : {0U, 3U}) {
      CAPTURE(step);
      if (run_limited(trainer, victim, kPlenty, step) == "failed") ++failures;
    }
  }
  CHECK(failures > 0);

  // A thread's stack is a few MiB, so the limit falls on one thread after another.
  std::size_t mebibytes = 0;
  for (; mebibytes <= 200; mebibytes += 7) {
    CAPTURE(mebibytes);
    if (run_limited(trainer, mebibytes % 2, mebibytes << 20U) == "done") break;
  }
  CHECK(mebibytes > 0);
}

}  // namespace

TEST_CASE("no mirrored worker ends by a signal when one runs out of memory") {
  check_never_aborts(train_mirrored<MultiWorkerMirrored<Cpu>>);
}

TEST_CASE("no elastic worker ends by a signal when one runs out of memory") {
  check_never_aborts(train_mirrored<ElasticMirrored<Cpu>>);
}

TEST_CASE("no task of a parameter-server job ends by a signal when one runs out of memory") {
  check_never_aborts(train_served);
}

TEST_CASE("running out of memory at any point of listing the checkpoints is an exception") {
  const Scratch scratch;
  scratch.write("a file with a name that is too long for a small string", "");
  const detail::CheckpointFolder folder{scratch.path("")};
  std::set<std::string> outcomes;
  // The C library takes 32 KiB for an open folder.
  for (std::size_t bytes = 32 << 10; bytes < 36 << 10; bytes += 32) {
    Process child{[&] {
      grow_stack();
      void* volatile const spare = std::malloc(bytes);
      exhaust_heap();
      std::free(spare);
      try {
        return folder.newest_first().empty() ? "listed" : "wrong";
      } catch (const std::exception&) {
        return "failed";
      }
    }};
    outcomes.insert(child.finish());
  }
  CHECK(outcomes == std::set<std::string>{"failed", "listed"});
}

}  // namespace lockstep::test
