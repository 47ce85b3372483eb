// Whatever goes wrong in a running job, every replica gets an error that names the cause, and its process stays sound.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <ctime>
#include <deque>
#include <filesystem>
#include <functional>
#include <iterator>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/allocate.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/refusal.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::Clock;
using detail::text;
using detail::TimePoint;

std::vector<Layout> multi_worker_layouts() { return {Layout::processes(4), Layout::tcp(4), Layout::mixed()}; }

/// Each has four replicas, and its last worker holds replica 3.
std::vector<Layout> all_layouts() {
  return {Layout::threads(4), Layout::processes(4), Layout::tcp(4), Layout::mixed()};
}

/// Every worker ended with a message like `parts`.
void check_workers(Job& job, const Layout& layout, std::initializer_list<std::string> parts) {
  const std::string name = layout.name();
  CAPTURE(name);
  const std::vector<std::string> endings = job.finish();
  CHECK(endings.size() == layout.workers.size());
  for (const std::string& ending : endings) check_message(ending, parts);
}

/// What a replica's call throws.
std::string error_of(const std::function<void()>& call) {
  return outcome_of([&] {
    call();
    return "returned";
  });
}

/// The processor time of all threads of this process.
std::chrono::nanoseconds processor_time() {
  timespec used{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
}

std::ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator{folder}, {}); }

std::string count_replicas(CpuReplica& replica) { return text(replica.all_reduce(1)); }

}  // namespace

TEST_CASE("different calls are a Mismatch that shows both and the call's number") {
  struct Case {
    std::function<void(CpuReplica&, std::vector<float>&)> call;
    std::string description;
  };
  const std::vector<Case> cases{
      {[](auto& replica, auto&) { sum_floats(replica, 999); }, "all_reduce(float x 999, sum)"},
      {[](auto& replica, auto&) { sum_floats(replica, 0); }, "all_reduce(float x 0, sum)"},
      {[](auto& replica, auto&) { sum_floats(replica, 3'000'000); }, "all_reduce(float x 3000000, sum)"},
      {[](auto& replica, auto& values) { replica.all_reduce(values, max); }, "all_reduce(float x 1000, max)"},
      {[](auto& replica, auto&) {
         std::vector<int> ints(1000);
         replica.all_reduce(ints);
       },
       "all_reduce(int32 x 1000, sum)"},
      {[](auto& replica, auto& values) { replica.broadcast(values, 3); }, "broadcast(float x 1000, root 3)"},
      {[](auto& replica, auto& values) { replica.reduce(values, sum, 1); }, "reduce(float x 1000, sum, root 1)"},
      {[](auto& replica, auto& values) { replica.reduce_scatter(values); }, "reduce_scatter(float x 1000, sum)"},
      {[](auto& replica, auto& values) { static_cast<void>(replica.all_gather(values)); }, "all_gather(a range)"},
      {[](auto& replica, auto&) { static_cast<void>(allocate<float>(replica, 5)); }, "allocate()"},
      {[](auto& replica, auto&) { replica.barrier(); }, "barrier()"},
      {nullptr, "the end of run()"}};
  for (const Layout& layout : all_layouts()) {
    for (const Case& odd : cases) {
      Job job{layout, [&](CpuReplica& replica) {
                std::vector<float> values(1000);
                const std::string error = error_of([&] {
                  replica.barrier();
                  if (replica.rank() != 2) return replica.all_reduce(values);
                  if (odd.call) odd.call(replica, values);
                });
                if (replica.rank() != 2 || odd.call) Process::say(error);
                return "finished";
              }};
      const std::string name = layout.name();
      CAPTURE(name);
      const std::vector<std::string> errors = job.finish();  // each replica's from its call, and each worker's from run
      CHECK(errors.size() == (odd.call ? 4 : 3) + layout.workers.size());
      for (const std::string& error : errors) {
        check_message(error, {"Mismatch: lockstep: collective #2 differs", "replica 2", odd.description,
                              "all_reduce(float x 1000, sum)"});
      }
    }
  }
}

TEST_CASE("replicas that each take themselves for the root are a Mismatch, and none returns from the call") {
  for (const Layout& layout : all_layouts()) {
    Job job{layout, [](CpuReplica& replica) {
              static_cast<void>(replica.broadcast(1.0, replica.rank() == 3 ? 3 : 0));
              Process::say("returned");
              return "finished";
            }};
    check_workers(job, layout,
                  {"Mismatch: lockstep: collective #1 differs", "broadcast(double x 1, root 0)",
                   "broadcast(double x 1, root 3)"});
  }
}

TEST_CASE("a replica's exception is rethrown in its own worker and quoted in the others") {
  for (const Layout& layout : all_layouts()) {
    Job job{layout, [](CpuReplica& replica) -> std::string {
              replica.barrier();
              if (replica.rank() == 3) throw std::range_error{"loss is \"NaN\" in Zürich"};
              for (;;) sum_floats(replica, 50'000);
            }};
    std::vector<std::string> endings = job.finish();
    REQUIRE(endings.size() == layout.workers.size());
    CHECK(endings.back() == "exception: loss is \"NaN\" in Zürich");
    endings.pop_back();
    for (const std::string& ending : endings) {
      check_message(ending, {"ReplicaFailed: lockstep: replica 3 (worker ", "loss is \"NaN\" in Zürich"});
    }
  }
}

TEST_CASE("an exception with any bytes, or of any type, reaches the other workers") {
  Job binary{Layout::tcp(2), [](CpuReplica& replica) {
               if (replica.is_chief()) throw std::runtime_error{"a\xff\n" + std::string(5000, 'b')};
               replica.barrier();
               return "finished";
             }};
  check_message(binary.worker(1).finish(), {"ReplicaFailed:", "a\\xff\\x0abbb", "bbb...\""});

  Job foreign{Layout::tcp(2), [](CpuReplica& replica) {
                if (replica.is_chief()) throw 7;
                replica.barrier();
                return "finished";
              }};
  check_message(foreign.worker(1).finish(), {"ReplicaFailed:", "replica 0", "not a std::exception"});
}

TEST_CASE("after a failure every later call throws the same error, even if it is caught") {
  for (const Layout& layout : all_layouts()) {
    Job job{layout, [](CpuReplica& replica) {
              const auto attempt = [&](std::size_t count) { return error_of([&] { sum_floats(replica, count); }); };
              const std::string first = attempt(static_cast<std::size_t>(replica.rank()));
              if (attempt(1) != first) Process::say("a different error");
              return "finished";
            }};
    check_workers(job, layout, {"Mismatch: lockstep: collective #1 differs"});
  }
}

TEST_CASE("all survivors name a killed worker in the same words, the chief too") {
  for (const Layout& layout : multi_worker_layouts()) {
    for (const std::size_t victim : {0U, 1U, 2U}) {
      Job job{layout, reduce_for_ever};
      await_start(job);
      job.worker(victim).signal(SIGKILL);
      std::vector<std::string> errors;
      for (std::size_t worker = 0; worker < job.workers(); ++worker) {
        if (worker != victim) errors.push_back(job.worker(worker).finish());
      }
      check_message(errors.front(), {text("PeerLost: lockstep: ", job.worker_name(victim), " is lost")});
      check_all(errors, job.workers() - 1, errors.front());
    }
  }
}

TEST_CASE("a survivor that is busy during a kill gets the same error at its next call, after the others have ended") {
  for (const Layout& layout : {Layout::processes(3), Layout::tcp(3)}) {
    for (const std::size_t victim : {0U, 1U}) {
      const Gate others_ended;
      Job job{layout, [&](CpuReplica& replica) {
                say_running(replica);
                if (replica.rank() == 2) others_ended.wait();
                replica.barrier();
                Process::say("returned");
                return "finished";
              }};
      await_start(job);
      job.worker(victim).signal(SIGKILL);
      const std::string error = job.worker(1 - victim).finish();
      check_message(error, {text("PeerLost: lockstep: ", job.worker_name(victim), " is lost")});
      std::this_thread::sleep_for(200ms);
      others_ended.open();
      // The victim may have arrived at the barrier before it died, but it has not ended its run.
      CHECK(lines_of(job.worker(2).finish()).back() == error);
    }
  }
}

TEST_CASE("after an error no thread spins, no destructor waits for a frozen peer, and a new strategy works") {
  // Worker 3 is killed while worker 2 is frozen, and the first two go on by themselves.
  std::deque<Job> jobs;
  for (const Transport transport : {Transport::automatic, Transport::tcp}) {
    jobs.emplace_back(4, [&](const std::vector<std::string>& addresses, std::size_t rank) {
      const Options options{.replicas = 2, .transport = transport, .liveness_timeout = 1h, .log = ignore_log};
      TimePoint idle_until;
      const auto idle = [&](const std::string& error) {
        const auto before = processor_time();
        std::this_thread::sleep_for(500ms);
        Process::say(processor_time() - before < 100ms ? error : "a thread spins");
        idle_until = Clock::now();
      };
      static_cast<void>(run_worker_then(addresses, rank, options, reduce_now_and_then, idle));
      if (Clock::now() - idle_until > 1s + kSlack) return std::string{"the destructor blocks"};
      return run_worker({addresses[0], addresses[1]}, rank, options, count_replicas);
    });
  }
  for (Job& job : jobs) {
    await_start(job);
    job.worker(2).signal(SIGSTOP);
    job.worker(3).signal(SIGKILL);
  }
  for (Job& job : jobs) {
    for (const std::size_t worker : {0U, 1U}) {
      check_message(job.worker(worker).next_line(), {text("PeerLost: lockstep: ", job.worker_name(3), " is lost")});
      CHECK(job.worker(worker).finish() == "4\n4\n");
    }
  }
}

TEST_CASE("writing to a dead worker raises no SIGPIPE") {
  // The victim has sent all that it had to, so the root only writes. With the chief frozen, no news stops it.
  const Gate killed;
  Job job{Layout::tcp(3),
          [&](CpuReplica& replica) {
            std::signal(SIGPIPE, SIG_DFL);
            std::vector<float> values(4'000'000);
            say_running(replica);
            if (replica.rank() == 1) killed.wait();
            replica.broadcast(values, 1);
            return "finished";
          },
          {.segment_bytes = 1024}};
  await_start(job);
  std::this_thread::sleep_for(100ms);
  job.worker(0).signal(SIGSTOP);
  job.worker(2).signal(SIGKILL);
  static_cast<void>(job.worker(2).finish());
  killed.open();
  check_message(job.worker(1).finish(), {"PeerLost:", job.worker_name(2)});
}

TEST_CASE("where shared memory is forbidden or short, each worker warns once and all use TCP") {
  struct Case {
    std::function<void()> restriction;
    std::string reason;
  };
  const auto forbid_files = [] {
    const rlimit none{};
    ::setrlimit(RLIMIT_FSIZE, &none);
  };
  for (const Case& odd :
       {Case{[] { refuse_system_call(SYS_memfd_create, EPERM); }, "memfd_create: Operation not permitted"},
        Case{[] { refuse_system_call(SYS_fallocate, ENOSPC); }, "fallocate: No space left on device"},
        Case{forbid_files, "the file size limit"}}) {
    Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
              if (rank == 0) odd.restriction();
              const auto say = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
              return run_worker(addresses, rank, {.log = say}, [](CpuReplica& replica) {
                auto values = allocate<int>(replica, 100'000);
                values[99'999] = 1;
                replica.all_reduce(values);
                return text(values[99'999]);
              });
            }};
    for (std::size_t worker = 0; worker < job.workers(); ++worker) {
      check_message(job.worker(worker).next_line(), {"lockstep: warning: worker 0", odd.reason, "all workers use TCP"});
      check_message(job.worker(worker).next_line(), {"lockstep: MultiWorkerMirrored:", "; TCP to 2 hosts"});
      CHECK(job.worker(worker).finish() == "3\n");
    }
  }
}

TEST_CASE("where pages run short later, allocate warns once and gives memory that raises no SIGBUS") {
  Job job{Layout::processes(2),
          [](CpuReplica& replica) {
            if (replica.rank() == 1) refuse_system_call(SYS_fallocate, ENOSPC);
            int total = 0;
            for (int turn = 0; turn < 3; ++turn) {
              auto values = allocate<int>(replica, 100'000);
              std::ranges::fill(values, 1);
              replica.all_reduce(values);
              total += values[99'999];
            }
            return text(total);
          },
          {.log = say_warnings}};
  check_message(job.worker(1).next_line(), {"lockstep: warning: allocate() got no shared memory", "No space left"});
  check_all(job.finish(), 2, "6");
}

TEST_CASE("descriptors and threads stay flat over 1,000 set-ups, of which some fail") {
  Job job{2, [](const std::vector<std::string>& addresses, std::size_t rank) {
            const auto set_up = [&](int turn) {
              ::alarm(60);  // bounds each set-up, in place of the whole process
              const bool fails = turn % 25 == 24;
              const Options options{.replicas = rank == 0 ? 1 : 2,
                                    .transport = turn % 2 == 0 ? Transport::automatic : Transport::tcp,
                                    .log = ignore_log};
              const std::string outcome = run_worker(addresses, rank, options, [&](CpuReplica& replica) {
                if (fails && replica.is_chief()) replica.barrier();
                return text(replica.all_reduce(allocate<int>(replica, 1).size()));
              });
              if (!outcome.starts_with(fails ? "Mismatch" : "3\n")) throw std::runtime_error{outcome};
            };
            set_up(0);  // a sanitizer's own thread starts with the program's first
            const auto descriptors = entries_in("/proc/self/fd");
            const auto threads = entries_in("/proc/self/task");
            for (int turn = 1; turn < 1000; ++turn) set_up(turn);
            // A thread stays listed for a moment after it has been joined.
            for (const TimePoint end = Clock::now() + kSlack; entries_in("/proc/self/task") > threads;) {
              if (Clock::now() > end) return std::string{"threads are left"};
              std::this_thread::sleep_for(1ms);
            }
            return text(entries_in("/proc/self/fd") - descriptors, " descriptors more");
          }};
  for (const std::size_t worker : {0U, 1U}) CHECK(job.worker(worker).finish() == "0 descriptors more");
}

TEST_CASE("while run waits for a stuck replica after a failure, it says so") {
  Job job{Layout::threads(2),
          [](CpuReplica& replica) -> std::string {
            if (replica.is_chief()) throw std::runtime_error{"disk full"};
            wait_for_ever();
          },
          {.log = say_warnings}};
  check_message(job.worker(0).next_line(), {"lockstep: warning:", "waiting for replica 1", "disk full"});
}

TEST_CASE("without run, workers may end at different times, but one that leaves early is named") {
  for (const Transport transport : {Transport::automatic, Transport::tcp}) {
    for (const std::size_t leaver : {0U, 2U, 3U}) {
      const Ports ports{3};
      std::deque<Process> workers;
      for (std::size_t rank = 0; rank < 3; ++rank) {
        workers.emplace_back([&] {
          return use_lone_replica(ports.addresses(), rank, {.transport = transport, .log = ignore_log},
                                  [&](CpuReplica& replica) {
                                    sum_floats(replica, 500'000);
                                    if (rank != leaver) replica.barrier();
                                    std::this_thread::sleep_for(rank * 20ms);
                                    return "finished";
                                  });
        });
      }
      for (std::size_t rank = 0; rank < 3; ++rank) {
        if (rank == leaver || leaver == 3) {
          CHECK(workers[rank].finish() == "finished");
        } else {
          check_message(workers[rank].finish(), {text("Mismatch: lockstep: worker ", leaver),
                                                 "left the job after 1 collective", "#2, barrier()"});
        }
      }
    }
  }
}

TEST_CASE("no thread is still in a buffer when its collective throws") {
  // The threads free their buffers as the error unwinds them. A late writer would crash, or alarm the sanitizers.
  const Layout layout{"multi", {{4}, {1, Transport::tcp}}};
  for (int trial = 0; trial < 5; ++trial) {
    Job job{layout, [](CpuReplica& replica) -> std::string {
              std::vector<float> values(9'000'000);
              replica.all_reduce(values);
              if (replica.rank() == 4) Process::say("running");
              for (;;) replica.all_reduce(values);
            }};
    REQUIRE(job.worker(1).next_line() == "running");
    std::this_thread::sleep_for(trial * 7ms);
    job.worker(1).signal(SIGKILL);
    check_message(job.worker(0).finish(), {"PeerLost:"});
  }
}

}  // namespace lockstep::test
