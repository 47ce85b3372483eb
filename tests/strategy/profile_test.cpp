// The trace and the summary.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/trace_span.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/scratch.hpp"
#include "support/trace.hpp"

namespace lockstep::test {
namespace {

void say_all_but_start(LogLevel /*level*/, std::string_view line) {
  if (line.find("Mirrored: ") == std::string::npos && line.find("OneDevice: ") == std::string::npos) {
    Process::say(std::string{line});
  }
}

std::string three_sums(CpuReplica& replica) {
  const TraceSpan span{replica, "step"};
  std::vector<float> values(100);
  for (int turn = 0; turn < 3; ++turn) replica.all_reduce(values);
  return "ok";
}

constexpr const char* kSum = "all_reduce(float x 100, sum)";

/// Puts the children of this process on a clock that is ahead. False where that is not allowed.
bool shift_childrens_clock(std::size_t seconds) {
  constexpr int kNewTime = 0x80;  // CLONE_NEWTIME, which older C libraries lack
  if (::unshare(kNewTime) != 0) return false;
  const detail::File offsets{::open("/proc/self/timens_offsets", O_WRONLY)};
  const std::string line = detail::text("monotonic ", seconds, " 0");
  return ::write(offsets.get(), line.data(), line.size()) > 0;
}

}  // namespace

TEST_CASE("one trace has every replica's calls, background calls and spans, whatever their names hold") {
  const Scratch scratch;
  const std::string path = scratch.write("trace.json", std::string(100'000, '?'));
  const auto body = [](CpuReplica& replica) {
    {
      const TraceSpan odd{replica, std::string{"\"損失\"\\\n\0\xff🙂", 16}};
    }
    {
      const TraceSpan lengthy{replica, std::string(255, 'x') + "é"};
    }
    std::thread{[&] { const TraceSpan span{replica, "decode"}; }}.join();
    std::vector<double> later(7);
    CallGroup group;
    group.all_reduce(later, max);
    replica.start(group).wait();
    return three_sums(replica);
  };
  check_all(Job{Layout::mixed(), body, {.trace = path}}.finish(), 4, "ok");
  const Trace trace{path};
  for (int rank = 0; rank < 4; ++rank) {
    const auto sums = trace.slices(rank, "replica", kSum);
    const auto steps = trace.slices(rank, "replica", "step");
    REQUIRE(sums.size() == 3);
    REQUIRE(steps.size() == 1);
    CHECK(steps[0].begin <= sums[0].begin);
    CHECK(steps[0].end >= sums[2].end);
    CHECK(sums[2].number == trace.slices(0, "replica", kSum).at(0).number + 2);
    CHECK(trace.slices(rank, "replica", std::string{"\"損失\"\\\n\0\\xff🙂", 19}).size() == 1);
    CHECK(trace.slices(rank, "replica", std::string(255, 'x') + "...").size() == 1);
    CHECK(trace.slices(rank, "another thread", "decode").size() == 1);
    CHECK(trace.slices(rank, "background", "all_reduce(double x 7, max)").size() == 1);
  }
  CHECK(trace.notes().empty());
}

TEST_CASE("with clocks hours apart, no collective in the trace ends before it has begun everywhere") {
  if (Process{[] { return shift_childrens_clock(1) ? "yes" : "no"; }}.finish() != "yes") {
    std::puts("SKIPPED: shifting a clock needs a time namespace");
    return;
  }
  const Scratch scratch;
  const Options options{.transport = Transport::tcp, .trace = scratch.path("trace.json"), .log = ignore_log};
  const std::vector<std::size_t> ahead{5000, 0, 90'000};
  Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            if (!shift_childrens_clock(ahead[rank])) return std::string{"not shifted"};
            return Process{[&] { return run_worker(addresses, rank, options, three_sums); }}.finish();
          }};
  check_all(job.finish(), 3, "ok");
  const Trace trace{*options.trace};
  CHECK(std::abs(trace.clock(1).offset - 5000e6) <= trace.clock(1).error + 1);
  CHECK(std::abs(trace.clock(2).offset + 85'000e6) <= trace.clock(2).error + 1);
  for (int one = 0; one < 3; ++one) {
    CHECK(trace.clock(one).error < 10e6);  // or the rest would say nothing
    for (int other = 0; other < 3; ++other) {
      for (std::size_t call = 0; call < 3; ++call) {
        CHECK(trace.slices(one, "replica", kSum).at(call).end + trace.clock(one).error + trace.clock(other).error >=
              trace.slices(other, "replica", kSum).at(call).begin);
      }
    }
  }
}

TEST_CASE("the chief decides on the trace and the summary, with run and without") {
  for (const auto drive : {run_worker, use_lone_replica}) {
    for (const std::size_t asker : {0U, 1U}) {
      const Scratch scratch;
      Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
                Options options{.summary = rank == asker, .log = say_all_but_start};
                if (rank == asker) options.trace = scratch.path("trace.json");
                return drive(addresses, rank, options, three_sums);
              }};
      const std::string chiefs = job.worker(0).finish();
      const std::string others = job.worker(1).finish();
      if (asker == 0) {
        check_message(chiefs, {"lockstep: summary of a run", "replica 1 (worker 1", "straggler", "\nok"});
        check_message(others, {"ok"});
        CHECK(Trace{scratch.path("trace.json")}.slices(1, "replica", kSum).size() == 3);
      } else {
        check_message(chiefs, {"ok"});
        check_message(others, {"lockstep: warning: LOCKSTEP_TRACE", "LOCKSTEP_SUMMARY", "not on the chief", "\nok"});
        CHECK(std::filesystem::is_empty(scratch.folder()));
      }
    }
  }
}

TEST_CASE("each run adds to the trace, which is whole in between and when the disk fills up") {
  const Scratch scratch;
  const std::string path = scratch.path("trace.json");
  Process worker{[&] {
    Mirrored<Cpu> strategy{{.replicas = 2, .trace = path, .log = say_all_but_start}};
    const auto barriers_after_a_run = [&] {
      strategy.run([](auto& replica) { replica.barrier(); });
      return Trace{path}.slices(1, "replica", "barrier()").size();
    };
    const std::size_t first = barriers_after_a_run();
    const std::size_t second = barriers_after_a_run();
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    const rlimit full{std::filesystem::file_size(path) + 100, RLIM_INFINITY};
    ::setrlimit(RLIMIT_FSIZE, &full);
    return detail::text(first, second, barriers_after_a_run());
  }};
  check_message(worker.finish(), {"lockstep: warning: cannot write the trace", "File too large\n122"});
}

TEST_CASE("a trace that cannot be written stops every worker before it trains") {
  const Scratch scratch;
  const auto lines = Job{Layout::processes(2), three_sums, {.trace = scratch.path("missing/trace.json")}}.finish();
  REQUIRE(lines.size() == 2);
  for (const auto& line : lines) check_message(line, {"ConfigError", "missing/trace.json", "No such file"});
}

TEST_CASE("a failed job leaves each worker's part of the trace, with the cause") {
  for (const auto drive : {run_worker, use_lone_replica}) {
    const Scratch scratch;
    const Options options{.trace = scratch.path("trace.json"), .log = ignore_log};
    Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
              return drive(addresses, rank, options, [](CpuReplica& replica) {
                const TraceSpan span{replica, "doomed"};
                three_sums(replica);
                if (!replica.is_chief()) throw std::runtime_error{"out of data"};
                return "ok";
              });
            }};
    check_message(job.finish().at(1), {"exception: out of data"});
    const Trace chiefs{*options.trace};
    CHECK(chiefs.slices(0, "replica", kSum).size() >= 3);
    check_message(chiefs.notes(), {"the job failed: ", drive == run_worker ? "out of data" : "left the job"});
    CHECK(Trace{*options.trace + ".worker-1.json"}.slices(1, "replica", "doomed").size() == 1);
  }
}

TEST_CASE("past its limit a trace keeps the first events, and says how many it dropped") {
  const Scratch scratch;
  const auto body = [](CpuReplica& replica) {
    const std::string name(208, 'x');  // 256 bytes an event, and one of 129 replicas keeps 512 KiB
    for (int turn = 0; turn < 3000 && replica.is_chief(); ++turn) const TraceSpan span{replica, name};
    return "ok";
  };
  const Options options{.trace = scratch.path("trace.json"), .summary = true, .log = say_all_but_start};
  const std::string output = joined(Job{Layout::threads(129), body, options}.finish());
  check_message(output, {"lockstep: summary", "  median, replica", "the trace lacks the end of this run: 953 later"});
  CHECK(lines_of(output).size() == 7 + 129);
  const Trace trace{*options.trace};
  CHECK(trace.slices(0, "replica", std::string(208, 'x')).size() == 2048);
  check_message(trace.notes(), {"replica 0: 953 later events were dropped", "512 KiB"});
}

TEST_CASE("the summary names the replica that the others wait for") {
  const auto body = [](CpuReplica& replica) {
    for (int turn = 0; turn < 3; ++turn) {
      if (replica.rank() == 2) std::this_thread::sleep_for(std::chrono::milliseconds{200});
      replica.barrier();
    }
    return "ok";
  };
  const auto lines = Job{Layout::mixed(), body, {.summary = true, .log = say_all_but_start}}.finish();
  REQUIRE(lines.size() == 6 + 4);
  check_message(lines[5], {"lockstep: the straggler is replica 2 (worker 1", "option balance, could save up to"});
  for (std::size_t rank = 0; rank < 4; ++rank) {
    CAPTURE(lines[1 + rank]);
    CHECK(seconds_after(rank == 2 ? "compute " : "waiting for others ", lines[1 + rank]) > 0.3);
  }
}

TEST_CASE("a worker that comes late to run is the straggler") {
  Job job{2, [](const std::vector<std::string>& addresses, std::size_t rank) {
            const auto dawdle = [](LogLevel, std::string_view) {  // at the start-up line, after the workers have met
              std::this_thread::sleep_for(std::chrono::milliseconds{800});
            };
            const LogSink log = rank == 1 ? LogSink{dawdle} : LogSink{say_all_but_start};
            return run_worker(addresses, rank, {.summary = true, .log = log}, three_sums);
          }};
  check_message(joined(job.finish()), {"lockstep: summary", "the straggler is replica 1"});
}

TEST_CASE("one device has a trace of its spans, and no straggler") {
  const Scratch scratch;
  const Options options{.trace = scratch.path("trace.json"), .summary = true, .log = say_all_but_start};
  check_message(joined(Job{Layout{"single", {{}}}, three_sums, options}.finish()),
                {"lockstep: summary", "communication 0 s (0%)", "no straggler"});
  CHECK(Trace{*options.trace}.slices(0, "replica", "step").size() == 1);
}

TEST_CASE("the times of more calls than there are slots are added in order") {
  detail::CallTimes times;
  for (detail::Nanos call = 1; call <= 9; ++call) times.add({call, 1}, 4);
  std::string slots;
  for (const auto slot : times.slots()) slots += detail::text(slot.length, "/", slot.exposed, " ");
  CHECK(slots == "10/4 26/4 9/1 ");
}

}  // namespace lockstep::test
