// Groups of collectives that run in the background.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/health.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

std::vector<Layout> start_layouts() {
  return {{"single", {{}}}, Layout::threads(3), Layout::processes(2), Layout::tcp(3), Layout::mixed()};
}

template <class Range>
bool holds_only(const Range& values, typename Range::value_type expected) {
  return std::ranges::count(values, expected) == std::ssize(values);
}

std::uint64_t calls_begun(CpuReplica& replica) { return replica.context()->health->calls(replica.local_rank()).load(); }

}  // namespace

TEST_CASE("a started group gives what its calls would, in order with the calls around it") {
  for (const Layout& layout : start_layouts()) {
    INFO(layout.name());
    Job job{layout, [](CpuReplica& replica) {
              const int size = replica.size();
              const int total = size * (size + 1) / 2;
              auto large = allocate<float>(replica, 100'000);
              std::vector<int> tiny(3);
              std::vector<int> none;
              std::vector<int> small(70);
              std::vector<int> greatest(5);
              std::vector<double> sharded(1001);
              std::vector<std::int64_t> chiefs(9);
              CallGroup first;
              first.all_reduce(tiny).all_reduce(none).all_reduce(small).all_reduce(greatest, max).all_reduce(large);
              first.reduce_scatter(sharded).broadcast(chiefs);
              CallGroup second;
              second.all_gather_in_place(sharded);
              for (int step = 0; step < 6; ++step) {
                const int own = replica.rank() + 1;
                std::ranges::fill(large, static_cast<float>(own));
                std::ranges::fill(tiny, own);
                std::ranges::fill(small, 2 * own);
                std::ranges::fill(greatest, own);
                std::ranges::fill(sharded, own);
                std::ranges::fill(chiefs, own);
                PendingHostGroup earlier = replica.start(first);
                PendingHostGroup later = replica.start(second);
                if (step % 3 == replica.rank() % 3) std::this_thread::sleep_for(3ms);
                if (step % 2 == 0) {
                  later.wait();
                } else if (replica.all_reduce(own) != total) {
                  return "the call after them is wrong";
                }
                if (!holds_only(large, static_cast<float>(total)) || !holds_only(tiny, total) ||
                    !holds_only(small, 2 * total) || !holds_only(greatest, size) || !holds_only(sharded, total) ||
                    !holds_only(chiefs, 1)) {
                  return "a result is wrong";
                }
              }
              return "ok";
            }};
    check_all(job.finish(), layout.replicas(), "ok");
  }
}

TEST_CASE("start does not wait for the others, and the group goes on without its thread") {
  for (const Layout& layout : {Layout::processes(2), Layout::tcp(2)}) {
    Job job{layout, [](CpuReplica& replica) {
              sigset_t go{};
              ::sigemptyset(&go);
              ::sigaddset(&go, SIGUSR1);
              ::pthread_sigmask(SIG_BLOCK, &go, nullptr);
              const auto await_test = [&](const std::string& line) {
                Process::say(line);
                int number = 0;
                ::sigwait(&go, &number);
              };
              std::vector<float> values(1'000'000, 1);
              if (!replica.is_chief()) await_test("held");
              PendingHostGroup pending = replica.start(CallGroup{}.all_reduce(values));
              if (replica.is_chief()) await_test("started");
              pending.wait();
              Process::say(holds_only(values, 2) ? "summed" : "wrong");
              return "ok";
            }};
    CHECK(job.worker(0).next_line() == "started");
    CHECK(job.worker(1).next_line() == "held");
    job.worker(1).signal(SIGUSR1);
    CHECK(job.worker(1).next_line() == "summed");
    job.worker(0).signal(SIGUSR1);
    CHECK(job.worker(0).next_line() == "summed");
    check_all(job.finish(), 2, "ok");
  }
}

TEST_CASE("a plain array is a range, in a group and in every blocking call") {
  Job job{Layout::threads(2), [](CpuReplica& replica) {
            int values[2] = {1, replica.rank()};
            replica.start(CallGroup{}.all_reduce(values)).wait();
            replica.all_reduce(values);
            replica.reduce(values);
            replica.broadcast(values);
            return replica.all_gather(values) == std::vector{8, 4, 8, 4} ? "ok" : "wrong";
          }};
  check_all(job.finish(), 2, "ok");
}

TEST_CASE("many small tensors of a group travel as one call") {
  Job job{Layout::tcp(2), [](CpuReplica& replica) {
            std::vector<std::vector<float>> tensors(100, std::vector<float>(10));
            CallGroup group;
            for (auto& tensor : tensors) group.all_reduce(tensor);
            replica.start(group).wait();
            return std::to_string(calls_begun(replica));
          }};
  check_all(job.finish(), 2, "1");
}

TEST_CASE("a group that differs is a named mismatch, even if its tensors add up alike") {
  for (const Layout& layout : {Layout::threads(2), Layout::tcp(2)}) {
    Job cut_apart{
        layout, [](CpuReplica& replica) {
          std::vector<float> values(10);
          const std::size_t cut = replica.is_chief() ? 4 : 6;
          replica.start(CallGroup{}.all_reduce(std::span{values}.first(cut)).all_reduce(std::span{values}.subspan(cut)))
              .wait();
          return "ok";
        }};
    check_message(cut_apart.finish().at(0), {"Mismatch: ", "all_reduce(float x 10, sum, several tensors in layout "});
    Job never_waited{layout, [](CpuReplica& replica) {
                       std::vector<float> values(10);
                       if (replica.is_chief()) static_cast<void>(replica.start(CallGroup{}.all_reduce(values)));
                       replica.barrier();
                       return "ok";
                     }};
    check_message(never_waited.finish().at(0), {"Mismatch: ", "all_reduce(float x 10, sum)", "barrier()"});
  }
}

TEST_CASE("a failure reaches a group that is under way, and an exception frees no memory under one") {
  Job killed{Layout::tcp(2), [](CpuReplica& replica) {
               std::vector<float> values(1000);
               replica.barrier();
               if (!replica.is_chief()) ::raise(SIGKILL);
               replica.start(CallGroup{}.all_reduce(values)).wait();
               return "ok";
             }};
  check_message(killed.worker(0).finish(), {"PeerLost: ", "worker 1"});

  Job thrown{Layout::threads(2), [](CpuReplica& replica) {
               std::vector<float> values(1'000'000, 1);
               if (!replica.is_chief()) std::this_thread::sleep_for(50ms);
               PendingHostGroup pending = replica.start(CallGroup{}.all_reduce(values));
               if (replica.is_chief()) throw std::runtime_error{"bad batch"};
               pending.wait();
               return "ok";
             }};
  CHECK(thrown.finish().at(0) == "exception: bad batch");
}

TEST_CASE("start refuses a bad root and GPU memory, and a forked child cannot wait") {
  Job job{Layout::processes(2), [](CpuReplica& replica) {
            std::vector<float> values(10);
            const auto outcome_of_start = [&](const CallGroup& group) {
              return outcome_of([&] {
                replica.start(group).wait();
                return "ok";
              });
            };
            std::string all = outcome_of_start(CallGroup{}.broadcast(values, 2));
            all += outcome_of_start(CallGroup{}.all_reduce(device_span(values.data(), 10)));
            PendingHostGroup pending = replica.start(CallGroup{}.all_reduce(values));
            const pid_t child = ::fork();
            if (child == 0) {
              const std::string refusal = outcome_of([&] {
                PendingHostGroup copy = std::move(pending);
                copy.wait();
                return "";
              });
              ::_exit(refusal.find("forked child") == std::string::npos ? 1 : 0);
            }
            int status = -1;
            ::waitpid(child, &status, 0);
            pending.wait();
            return detail::text(all, " child ", status);
          }};
  check_message(job.finish().at(1),
                {"ConfigError: lockstep: the root is 2", "this group holds GPU memory", " child 0"});
}

}  // namespace lockstep::test
