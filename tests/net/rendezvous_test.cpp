// Real workers finding each other, or saying why not.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <deque>
#include <lockstep/core/allocate.hpp>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"
#include "support/refusal.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::text;

void limit_file_size(rlim_t bytes) {
  const rlimit limit{.rlim_cur = bytes, .rlim_max = bytes};
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

}  // namespace

TEST_CASE("workers may start in any order, and again at once on the same ports") {
  const Ports ports{3};
  std::array<std::size_t, 3> order{0, 1, 2};
  do {
    std::deque<Process> workers;
    for (const std::size_t rank : order) {
      workers.emplace_back([&] {
        return run_worker(ports.addresses("localhost"), rank, {.transport = Transport::tcp, .log = say_warnings},
                          count_replicas);
      });
      std::this_thread::sleep_for(30ms);
    }
    for (Process& worker : workers) CHECK(worker.finish() == "3\n");
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("a worker's next strategy waits while the chief's last one is still alive, after a failure too") {
  for (const bool fails : {false, true}) {
    const Ports ports{2};
    std::deque<Process> workers;
    for (const std::size_t rank : {0U, 1U}) {
      workers.emplace_back([&] {
        const Options options{.join_timeout = 20s, .log = say_warnings};
        const auto first = [&](CpuReplica& replica) { return text(replica.broadcast(1, fails ? replica.rank() : 0)); };
        const auto linger = [&](const std::string&) { std::this_thread::sleep_for(rank == 0 ? 200ms : 0ms); };
        const std::string outcome = run_worker_then(ports.addresses(), rank, options, first, linger);
        return outcome.substr(0, 1) + run_worker(ports.addresses(), rank, options, count_replicas);
      });
    }
    for (Process& worker : workers) CHECK(worker.finish() == (fails ? "M2\n" : "12\n"));
  }
}

TEST_CASE("a worker's next strategy also waits if its cluster is another one") {
  Job job{
      3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
        const auto linger = [&](const std::string&) { std::this_thread::sleep_for(rank == 0 ? 200ms : 0ms); };
        const std::string first = run_worker_then(addresses, rank, {.log = say_warnings}, count_replicas, linger);
        return first +
               (rank == 2 ? "" : run_worker({addresses[0], addresses[1]}, rank, {.log = say_warnings}, count_replicas));
      }};
  CHECK(job.finish() == std::vector<std::string>{"3", "2", "3", "2", "3"});
}

TEST_CASE("a worker may end its process the moment run returns") {
  for (int trial = 0; trial < 25; ++trial) {
    const Ports ports{3};
    std::deque<Process> workers;
    for (std::size_t rank = 0; rank < 3; ++rank) {
      workers.emplace_back([&] {
        const Options options{.replicas = 2, .transport = Transport::tcp, .log = ignore_log};
        return run_worker_then(ports.addresses(), rank, options, count_replicas, [](const std::string& outcome) {
          Process::say(outcome);
          ::raise(SIGKILL);
        });
      });
    }
    for (Process& worker : workers) CHECK(worker.finish() == "6\n6\n\n[signal 9]");
  }
}

TEST_CASE("IPv6 addresses work") {
  const Hosts hosts{2};
  if (!hosts.exist()) return;
  std::deque<Process> workers;
  for (const std::size_t rank : {0U, 1U}) {
    REQUIRE(hosts.run(rank, text("ip address add fd77::", rank + 1, "/64 dev eth0 nodad")));
    workers.emplace_back([&] {
      hosts.enter(rank);
      return run_worker({"[fd77::1]:7000", "[fd77::2]:7000"}, rank, {.log = ignore_log}, count_replicas);
    });
  }
  for (Process& worker : workers) CHECK(worker.finish() == "2\n");
}

TEST_CASE("a worker that never comes is named, with its address, by all the others") {
  const Ports ports{3};
  Process chief = start(ports.addresses(), 0, {.join_timeout = 1500ms});
  Process other = start(ports.addresses(), 2);
  for (Process* worker : {&chief, &other}) {
    check_message(worker->finish(), {"Timeout: lockstep: the cluster did not form within 1.5 s",
                                     text("no word from worker 1 (", ports.addresses()[1], "): connection refused"),
                                     "which only its own host can"});
  }
}

TEST_CASE("a chief that is absent, or is some other program, is named with the last thing seen") {
  const Ports ports{2};
  check_message(start(ports.addresses(), 1, {.join_timeout = 500ms}).finish(),
                {"Timeout:", text("cannot reach the chief, worker 0 (", ports.addresses()[0], ")"), "refused"});
  ports.occupy(0);
  check_message(start(ports.addresses(), 1, {.join_timeout = 500ms}).finish(), {"Timeout:", "does not answer"});
}

TEST_CASE("a worker that others cannot connect to is named at the first collective") {
  const Hosts hosts{2};
  if (!hosts.exist()) return;
  // Worker 1 has no such address, and can still call the chief.
  const std::vector<std::string> addresses{"10.77.0.1:7000", "10.77.0.1:7001", "10.77.0.2:7002"};
  std::deque<Process> workers;
  for (const std::size_t rank : {0U, 1U, 2U}) {
    workers.emplace_back([&] {
      hosts.enter(rank == 0 ? 0 : 1);
      return run_worker(
          addresses, rank,
          {.transport = Transport::tcp, .liveness_timeout = 1s, .algorithm = kUsesAllLinks, .log = ignore_log},
          count_replicas);
    });
  }
  for (Process& worker : workers) {
    check_message(worker.finish(), {"PeerLost:", "cannot reach worker 1 (10.77.0.1:7001): connection refused"});
  }
}

TEST_CASE("a port that is taken fails at once, by name") {
  const Ports ports{2};
  ports.occupy(1);
  check_message(start(ports.addresses(), 1).finish(),
                {text("Error: lockstep: worker 1 (", ports.addresses()[1], ") cannot listen on port ", ports[1]),
                 "already in use"});
}

TEST_CASE("workers with different segment sizes, algorithms or socket counts are refused") {
  for (const auto& [options, other, chiefs] :
       {std::tuple{Options{.segment_bytes = 256}, "segment_bytes\" is not set on worker 1", "but 256 on worker 0"},
        {Options{.algorithm = Algorithm::star}, "LOCKSTEP_ALGORITHM)\" is auto on worker 1", "but star on worker 0"},
        {Options{.sockets = 2}, "LOCKSTEP_SOCKETS)\" is not set on worker 1", "but 2 on worker 0"}}) {
    const Ports ports{2};
    Process chief = start(ports.addresses(), 0, options);
    check_message(start(ports.addresses(), 1).finish(), {"ConfigError:", other, chiefs});
    check_message(chief.finish(), {"ConfigError:", other, chiefs});
  }
}

TEST_CASE("a worker that may not open a Unix socket uses TCP, with one warning") {
  const Ports ports{2};
  Process chief = start(ports.addresses(), 0, {}, [] { refuse_system_call(SYS_socket, EACCES, AF_UNIX); });
  CHECK(start(ports.addresses(), 1).finish() == "2\n");
  check_message(chief.next_line(), {"lockstep: warning: worker 0", "may not open a Unix socket", "uses TCP"});
  CHECK(chief.finish() == "2\n");
}

TEST_CASE("where allocate gets no shared memory, its buffers still work, with one warning") {
  Job job{{"multi", {{2}, {1}}},
          [](CpuReplica& replica) {
            limit_file_size(0);
            auto first = allocate<int>(replica, 100'000);
            const auto second = allocate<int>(replica, 1);
            first[99'999] = 1;
            replica.all_reduce(first);
            return text(first[99'999] + second[0]);
          },
          {.log = say_warnings}};
  for (const std::size_t worker : {0U, 1U}) {
    check_message(job.worker(worker).next_line(), {"lockstep: warning: allocate() got no shared memory"});
  }
  check_all(job.finish(), 3, "3");
}

}  // namespace lockstep::test
