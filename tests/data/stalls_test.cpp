// Sources that stop answering, are slow, or change under the loop.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/data/detail/dataset/source_deadline.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/mapped_records.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <mutex>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "data/loops.hpp"
#include "data/scenario.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Starts `body` under a short limit, which begins only once the job has formed.
Job impatient_job(const Layout& layout, const Body& body, const Options& options = {}) {
  const Body limited = [&](CpuReplica& replica) {
    replica.barrier();
    const ProgressLimit limit{replica, 1s};
    return body(replica);
  };
  return Job{layout, limited, options};
}

/// Gives 0, 1, 2 and so on, and never returns from the call for `stuck_at`.
auto stuck_generator(int stuck_at) {
  return [stuck_at, next = 0]() mutable {
    if (next == stuck_at) wait_for_ever();
    return std::optional{next++};
  };
}

}  // namespace

TEST_CASE("files that stop answering on all workers are named, and the processes end") {
  const Scratch scratch;
  std::vector<detail::File> silent_writers;
  for (const char* name : {"f-0", "f-1"}) REQUIRE(::mkfifo(scratch.path(name).c_str(), 0600) == 0);
  silent_writers.emplace_back(::open(scratch.path("f-0").c_str(), O_RDWR));  // the other cannot even be opened
  const auto reading = [&](int prefetch) -> Body {
    return [&, prefetch](CpuReplica& replica) {
      replica.barrier();
      const ProgressLimit limit{replica, 1s};
      auto data = distribute(replica, tfrecord_files(scratch.path("f-*")), {.global_batch = 2, .prefetch = prefetch});
      return detail::text(std::ranges::distance(data));
    };
  };
  std::deque<Job> jobs;
  for (const int prefetch : {0, 2}) {
    for (const Layout& layout : {Layout{"single", {{}}}, Layout::threads(2), Layout::processes(2)}) {
      jobs.emplace_back(layout, reading(prefetch));
    }
    jobs.emplace_back(2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
      return run_elastic(addresses, rank, true, {1, 2}, {.log = ignore_log}, reading(prefetch));
    });
  }
  for (Job& job : jobs) {
    const Lines lines = job.finish();
    CHECK(lines.size() == job.workers());
    for (const std::string& line : lines) {
      check_message(
          line, {"Timeout: ", "has stopped answering: it has waited for 1 s for record 0 of \"" + scratch.path("f-"),
                 "raise the open lockstep::ProgressLimit"});
    }
  }
}

TEST_CASE("a function that is stuck on one replica is named on all") {
  Job stream = impatient_job(Layout::processes(2), [](CpuReplica& replica) {
    return batches_of(distribute(replica, stuck_generator(replica.rank() == 1 ? 5 : -1), {.global_batch = 2}));
  });
  const auto stick = [](int id) { return id == 3 ? stuck_generator(0)() : id; };
  Job indexed = impatient_job(Layout::processes(2), [&](CpuReplica& replica) {
    const auto ids = std::views::iota(0, 9) | std::views::transform([&](int id) { return *stick(id); });
    return batches_of(distribute(replica, ids, {.global_batch = 2}));
  });
  Job mapped = impatient_job(Layout::processes(2), [&](CpuReplica& replica) {
    return batches_of(distribute(replica, std::views::iota(0, 9), {.global_batch = 2, .map_threads = 2},
                                 [&](int id) { return *stick(id); }));
  });
  const auto check_named = [](Job& job, const std::string& awaited) {
    const Lines lines = job.finish();
    REQUIRE(lines.size() == 2);
    for (const std::string& line : lines) {
      check_message(line, {"Timeout: lockstep: the data set of replica 1 has stopped answering", awaited});
    }
  };
  check_named(stream, "for example 5.");
  check_named(indexed, "for example 3.");
  check_named(mapped, "for the map, in the batch that begins with example 3.");
}

TEST_CASE("leaving a loop whose prefetching is stuck warns and returns, and the next loop throws") {
  const auto lines = Job{{"single", {{}}},
                         [](CpuReplica& replica) {
                           std::atomic<bool> is_stuck = false;
                           const auto source = [&, next = 0]() mutable {
                             if (next == 1) is_stuck = true;
                             return stuck_generator(1 - next++)();
                           };
                           auto data = distribute(replica, source, {.global_batch = 1, .prefetch = 2});
                           for ([[maybe_unused]] const auto& batch : data | std::views::take(1)) {
                             while (!is_stuck) std::this_thread::yield();
                           }
                           Process::say("left");
                           return batches_of(data);
                         },
                         {.progress_timeout = 1s, .log = say_data_log}}
                         .finish();
  REQUIRE(lines.size() >= 4);
  check_message(lines[lines.size() - 4], {"lockstep: warning: ", "for example 1. It goes on waiting, up to 1 s"});
  check_message(lines[lines.size() - 3], {"lockstep: warning: ", "waited for 1 s for example 1. If it is only slow"});
  CHECK(lines[lines.size() - 2] == "left");
  check_message(lines.back(), {"Timeout: ", "for example 1.", "LOCKSTEP_PROGRESS_TIMEOUT"});
}

TEST_CASE("a map that is stuck on the loop's thread is named, and fails the job") {
  static std::atomic<bool> is_named = false;
  const auto log = [](LogLevel /*level*/, std::string_view line) {
    if (line.find("for the map, in the batch that begins with example 0. If") != std::string_view::npos)
      is_named = true;
  };
  const auto body = [](CpuReplica& replica) {
    return batches_of(distribute(replica, Ids{7}, {.global_batch = 1}, [](int id) {
      while (!is_named) std::this_thread::sleep_for(1ms);
      return id;
    }));
  };
  const Lines lines = Job{{"single", {{}}}, body, {.progress_timeout = 200ms, .log = log}}.finish();
  check_message(lines.at(0), {"Timeout: ", "has waited for 0.2 s for the map"});
}

TEST_CASE("exit ends a process whose stuck source holds a lock that exit wants") {
  static std::mutex held;
  const auto body = [](CpuReplica& replica) -> std::string {
    static_cast<void>(std::atexit([] { held.lock(); }));
    const auto source = [] {
      held.lock();
      return stuck_generator(0)();
    };
    Process::say(outcome_of([&] { return batches_of(distribute(replica, source, {.global_batch = 1})); }));
    std::exit(3);  // NOLINT(concurrency-mt-unsafe): as at the end of main
  };
  const std::string output = joined(Job{{"single", {{}}}, body, {.progress_timeout = 200ms}}.finish());
  CHECK_MESSAGE((output.starts_with("Timeout: ") && output.find("[exit 3]") != std::string::npos), output);
}

TEST_CASE("listing files is under the progress limit") {
  Job job = impatient_job({"single", {{}}}, [](CpuReplica& replica) {
    return detail::under_progress_limit(detail::ErasedReplica::of(replica), "the list",
                                        []() -> std::string { wait_for_ever(); });
  });
  check_message(job.finish().at(0), {"Timeout: ", "has waited for 1 s for the list."});
}

TEST_CASE("a skip that outlasts the progress limit on one replica shows its progress, and is no timeout") {
  static std::atomic<int> of_seeking = 0;
  static std::atomic<int> of_resuming = 0;
  const auto log = [](LogLevel /*level*/, std::string_view line) {
    if (line.find(" a data set: ") == std::string_view::npos) return;
    std::atomic<int>& reports = line.find("seeking") != std::string_view::npos ? of_seeking : of_resuming;
    if (++reports == 2) Process::say(std::string{line});
  };
  const auto body = [](CpuReplica& replica) {
    // The chief's copy is slow until it has reported twice.
    const auto slow_until = [&](const std::atomic<int>& reports) {
      return [&reports, is_slow = replica.is_chief(), next = 0]() mutable {
        if (is_slow && reports < 2) std::this_thread::sleep_for(5ms);
        return std::optional{next++};
      };
    };
    auto sought = distribute(replica, slow_until(of_seeking), {.global_batch = 10});
    sought.seek(500);
    auto restored = distribute(replica, slow_until(of_resuming), {.global_batch = 10});
    restored.restore(sought.position());
    return batches_of(restored | std::views::take(1));
  };
  const Lines lines = impatient_job(Layout::threads(2), body, {.log = log}).finish();
  REQUIRE(lines.size() == 4);
  check_message(lines[0], {"lockstep: seeking in a data set: at step ", " of 500"});
  check_message(lines[1], {"lockstep: resuming a data set: skipped ", " of 5000 examples of epoch 0"});
  CHECK(lines[1].find("skipped 0 ") == std::string::npos);
  CHECK(lines[2] == "[5000 5001 5002 5003 5004]");
}

TEST_CASE("a failure elsewhere ends a skip that would never end") {
  const auto lines = Job{
      Layout::processes(2), [](CpuReplica& replica) {
        const auto source = [&] {
          return [&] { return replica.is_chief() ? std::optional{0} : throw DataError{"bad"}; };
        };
        auto data = distribute(replica, source, {.global_batch = 2});
        DataPosition far = data.position();
        far.examples = std::uint64_t{1} << 60U;
        data.restore(far);
        return outcome_of([&] { return batches_of(data); });
      }}.finish();
  check_all(lines, 2, "DataError: lockstep: replica 1: bad");
}

TEST_CASE("without prefetching, the map stays on the loop's thread and a source keeps its thread") {
  CHECK(alone([](CpuReplica& replica) {
          const auto source = [] {
            thread_local int epochs = 0;
            return Ids{epochs++};
          };
          const auto loop = std::this_thread::get_id();
          return batches_of(distribute(replica, source, {.global_batch = 1}, [&](int id) {
                              return std::this_thread::get_id() == loop ? id : -1;
                            }).repeat(3));
        }) == "[0][1][2]");
}

TEST_CASE("a mapped file that is cut between batches is named on all replicas, even if the batch was prefetched") {
  const Scratch scratch;
  for (const int prefetch : {0, 2}) {
    const std::string path = scratch.write("tokens", std::string(std::size_t{1} << 16U, 'x'));
    const auto lines = on_threads(2, [&](CpuReplica& replica) {
      const MappedRecords<char> windows{path, {.window = 8192}};
      std::atomic<int> mapped = 0;
      auto data = distribute(replica, std::views::iota(0, 6), {.global_batch = 2, .prefetch = prefetch}, [&](int id) {
        const auto window = windows[id];
        ++mapped;
        return window;
      });
      return outcome_of([&] {
        std::string letters;
        for (const auto& batch : data) {
          letters += batch.examples.at(0).back();
          while (mapped <= prefetch) std::this_thread::yield();
          replica.barrier();
          if (replica.is_chief()) std::filesystem::resize_file(path, 0);
          replica.barrier();
        }
        return letters;
      });
    });
    REQUIRE(lines.size() == 2);
    for (const std::string& line : lines)
      check_message(line, {"DataError: ", path + "\" has been cut from 65536 to 0"});
  }
}

TEST_CASE("copies of one stream that differ in their examples are an error") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    const auto words = [&] { return std::vector<std::string>{"a", "b", "c", replica.is_chief() ? "c" : "d"}; };
    return outcome_of([&] { return batches_of(distribute(replica, words, {.global_batch = 2})); });
  });
  REQUIRE(lines.size() == 2);
  for (const std::string& line : lines) {
    check_message(line,
                  {"DataError: ", "the 2 examples from number 2 of epoch 0 on are not the same on replicas 0 and 1"});
  }
}

TEST_CASE("a record file of no bytes is named, unless it is allowed or is an empty compressed stream") {
  const Scratch scratch;
  Scenario ids{.parts = {2, 0, 1}};
  ids.write_files(scratch, "ids");
  const auto count = [](const Paths& paths) {
    return on_threads(2, [&](CpuReplica& replica) {
      return outcome_of([&] {
        return detail::text(std::ranges::distance(distribute(replica, tfrecord_files(paths), {.global_batch = 1})));
      });
    });
  };
  check_message(count(ids.files).at(1), {"DataError: ", ids.files[1] + "\" has no bytes", "allow_empty_files"});
  check_all(count(Paths{ids.files}.allow_empty_files()), 2, "3");
  TfRecordWriter{ids.files[1], {.compression = TfRecordCompression::gzip}}.close();
  check_all(count(ids.files), 2, "3");
}

}  // namespace lockstep::test
