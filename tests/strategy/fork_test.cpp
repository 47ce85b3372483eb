// A forked child, such as a data loader's, cannot disturb its parent's job.
#include <doctest/doctest.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/progress_limit.hpp>
#include <stdexcept>
#include <string>
#include <utility>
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

constexpr unsigned kLongestChildLifeSeconds = 30;
constexpr const char* kRefusal = "this process is a forked child, and the strategy belongs to its parent";

/// The ways to touch the sockets and the epoll instance that a child shares with its parent.
constexpr std::array<std::uint32_t, 6> kIntrusions{SYS_epoll_ctl, SYS_shutdown, SYS_sendmsg,
                                                   SYS_sendto,    SYS_recvmsg,  SYS_recvfrom};

/// Ends the process with its thread, before the sanitizers see that: a child leaks on purpose, and ThreadSanitizer
/// crashes in a process that outlasts its last thread.
struct QuickExit {
  ~QuickExit() { ::_exit(0); }
};

/// As `fork`, for a child that dies of any intrusion or of old age.
pid_t fork_child() {
  const pid_t child = ::fork();
  if (child < 0) throw std::runtime_error{"no process"};
  if (child == 0) {
    ::alarm(kLongestChildLifeSeconds);
    for (const std::uint32_t call : kIntrusions) forbid_system_call(call);
    thread_local const QuickExit at_thread_exit;
  }
  return child;
}

/// Forks a child that does nothing but hold the parent's descriptors, until the gate opens.
void fork_idler(const Gate& released) {
  if (fork_child() != 0) return;
  released.wait();
  ::_exit(0);
}

/// Each worker's first replica forks, and the child goes on with `in_child`, out of the run and through the strategy's
/// destructor. Each worker's output is then its child's, which must hold `parts`, and that of a job that went well.
void check_child(const Layout& layout, const Body& in_child, std::initializer_list<std::string> parts) {
  const std::string name = layout.name();
  CAPTURE(name);
  Job job{layout,
          [&](CpuReplica& replica) {
            const ProgressLimit limit{replica, 1min};
            auto shared = allocate<int>(replica, 100'000);
            shared[99'999] = 1;
            if (replica.local_rank() == 0) {
              const pid_t child = fork_child();
              if (child == 0) return in_child(replica);
              int status = -1;
              ::waitpid(child, &status, 0);
              Process::say(text("<the child's status is ", status, ">"));
            }
            replica.all_reduce(shared);
            return text(replica.all_reduce(shared[99'999]));
          },
          {.log = say_warnings}};
  for (std::size_t worker = 0; worker < job.workers(); ++worker) {
    const std::string output = job.worker(worker).finish();
    check_message(output, parts);
    const std::vector results(static_cast<std::size_t>(layout.workers[worker].replicas),
                              text(layout.replicas() * layout.replicas()));
    CAPTURE(output);
    CHECK(output.ends_with("<the child's status is 0>\n" + joined(results)));
  }
}

std::vector<Layout> lone_layouts() { return {Layout::processes(3), Layout::tcp(3), Layout::threads(1)}; }
std::vector<Layout> threaded_layouts() { return {Layout::threads(3), {"multi", {{2}, {2}, {2, Transport::tcp}}}}; }

std::string returns(CpuReplica& /*replica*/) { return "returned"; }
std::string throws(CpuReplica& /*replica*/) { throw std::range_error{"no such file"}; }

}  // namespace

TEST_CASE("a forked child may leave run in any way and destroy the strategy") {
  for (const Layout& layout : lone_layouts()) {
    check_child(layout, returns, {"ConfigError: lockstep: ", kRefusal, "_exit or exec"});
    check_child(layout, throws, {"exception: no such file"});
  }
  for (const Layout& layout : threaded_layouts()) {
    check_child(layout, returns, {"lockstep: warning: a forked child ends", kRefusal});
    check_child(layout, throws, {"lockstep: warning: a forked child ends", "threw \"no such file\""});
  }
}

TEST_CASE("a forked child's collectives are refused") {
  const std::vector<std::function<void(CpuReplica&)>> calls{
      [](CpuReplica& replica) { replica.barrier(); }, [](CpuReplica& replica) { sum_floats(replica, 100'000); },
      [](CpuReplica& replica) { static_cast<void>(allocate<float>(replica, 5)); }};
  for (const Layout& layout : {Layout::threads(2), Layout::mixed()}) {
    for (const auto& call : calls) {
      const auto attempt = [&](CpuReplica& replica) -> std::string {
        Process::say(outcome_of([&] {
          call(replica);
          return "returned";
        }));
        ::_exit(0);
      };
      check_child(layout, attempt, {"ConfigError: lockstep: ", kRefusal});
    }
  }
}

TEST_CASE("a forked child can read a buffer that workers share, and cannot write to it") {
  const auto body = [](CpuReplica& replica) {
    auto shared = allocate<int>(replica, 1);
    shared[0] = 7;
    const pid_t child = fork_child();
    if (child == 0) {
      // The kernel reports what would be a signal for a store of the child's own.
      const bool is_refused = ::syscall(SYS_getrandom, shared.data(), sizeof(int), 0) < 0;
      ::_exit(is_refused && shared[0] == 7 ? 0 : 1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    replica.all_reduce(shared);
    return text(status, " ", shared[0]);
  };
  check_all(Job{Layout::processes(2), body}.finish(), 2, "0 14");
}

TEST_CASE("a child that holds a dead worker's sockets open hides its death only up to the liveness limit") {
  constexpr auto liveness = 2s;
  const Gate released;
  const auto body = [&](CpuReplica& replica) {
    replica.barrier();
    if (replica.local_rank() == 0) fork_idler(released);
    // The children keep the pipes to the test open too, so the error is sent as a line.
    const std::string error = outcome_of([&] { return reduce_now_and_then(replica); });
    if (replica.local_rank() == 0) Process::say(error);
    return "";
  };
  Job without_chief{Layout::mixed(), body, {.liveness_timeout = liveness}};
  Job without_peer{Layout::mixed(), body, {.liveness_timeout = liveness}};
  await_start(without_chief);
  await_start(without_peer);
  without_chief.worker(0).signal(SIGKILL);
  without_peer.worker(1).signal(SIGKILL);
  const auto killed_at = Clock::now();
  for (const auto& [job, victim] : {std::pair{&without_chief, 0U}, std::pair{&without_peer, 1U}}) {
    for (const std::size_t survivor : {1U - victim, 2U}) {
      check_message(job->worker(survivor).next_line(),
                    {text("PeerLost: lockstep: ", job->worker_name(victim), " is lost")});
    }
  }
  CHECK(Clock::now() - killed_at < liveness + 1s + kSlack);
  released.open();
}

TEST_CASE("a child that outlives its parent's strategy does not keep the port from the next one") {
  const Gate released;
  Job job{
      3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
        const Options options{
            .transport = rank == 2 ? Transport::tcp : Transport::automatic, .join_timeout = 10s, .log = ignore_log};
        const auto count_and_fork = [&](CpuReplica& replica) {
          const int count = replica.all_reduce(1);
          fork_idler(released);
          return text(count);
        };
        for (int turn = 0; turn < 2; ++turn) {
          Process::say(lines_of(outcome_of([&] { return run_worker(addresses, rank, options, count_and_fork); }))[0]);
        }
        return "";
      }};
  for (int turn = 0; turn < 2; ++turn) {
    for (std::size_t worker = 0; worker < job.workers(); ++worker) CHECK(job.worker(worker).next_line() == "3");
  }
  released.open();
  CHECK(job.finish().empty());
}

}  // namespace lockstep::test
