// Event files, decoded by protozero's reader. tests/interop/ has a real TensorBoard read them.
#include <doctest/doctest.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/data/tfrecord_reader.hpp>
#include <lockstep/train/tensorboard.hpp>
#include <protozero/pbf_reader.hpp>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

using EventLines = std::vector<std::string>;

std::string event_line(const std::string& record) {
  protozero::pbf_reader event{record};
  REQUIRE(event.next(1));
  CHECK(event.get_double() > 1.6e9);
  REQUIRE(event.next(2));
  const std::int64_t step = event.get_int64();
  REQUIRE(event.next());
  if (event.tag() == 3) return event.get_string();
  protozero::pbf_reader inner = event.get_message();
  if (!inner.next(1)) return detail::text(step, " empty");
  protozero::pbf_reader value = inner.get_message();
  REQUIRE(value.next(1));
  const std::string tag = value.get_string();
  REQUIRE(value.next(2));
  return detail::text(step, " ", tag, "=", std::to_string(value.get_float()));
}

/// In the order of the files' names, as TensorBoard reads them.
EventLines events_in(const std::string& folder) {
  EventLines lines;
  const std::set<std::filesystem::path> files{std::filesystem::directory_iterator{folder}, {}};
  for (const auto& file : files) {
    if (std::filesystem::is_directory(file)) continue;
    for (const auto record : TfRecordReader{file}) {
      lines.push_back(event_line({reinterpret_cast<const char*>(record.data()), record.size()}));
    }
  }
  return lines;
}

/// A writer looks for others once in 100 ms.
void let_writers_look() { std::this_thread::sleep_for(std::chrono::milliseconds{101}); }

}  // namespace

TEST_CASE("the chief alone writes scalars, in a new folder, whatever their tags hold") {
  const Scratch scratch;
  const std::string folder = scratch.path("runs/\"first\" 走");
  Job job{Layout::threads(3), [&](CpuReplica& replica) {
            TensorBoardWriter board{replica, folder};
            board.scalar("loss", 0.5 + replica.rank(), 0);
            board.scalar("\"損失\"\n", bf16{2.0F}, std::uint64_t{1} << 40U);
            board.scalar("caf\xe9", -3, 7);
            board.flush();
            return "ok";
          }};
  check_all(job.finish(), 3, "ok");
  CHECK(events_in(folder) == EventLines{"brain.Event:1", "1 empty", "0 loss=0.500000", "1099511627777 empty",
                                        "1099511627776 \"損失\"\n=2.000000", "8 empty", "7 caf\\xe9=-3.000000"});
}

TEST_CASE("scalars outlast SIGKILL, and a resumed run's come last even if the clock has gone back") {
  const Scratch scratch;
  scratch.write("events.out.tfevents.4000000000.other-host", "");
  for (const int step : {9, 5}) {
    Job job{Layout{"single", {{}}}, [&](CpuReplica& replica) -> std::string {
              TensorBoardWriter board{replica, scratch.folder()};
              board.scalar("loss", 1, step);
              Process::say("written");
              wait_for_ever();
            }};
    CHECK(job.worker(0).next_line() == "written");
    job.worker(0).signal(SIGKILL);
  }
  CHECK(std::filesystem::exists(scratch.path("events.out.tfevents.4000000002.lockstep")));
  CHECK(events_in(scratch.folder()) ==
        EventLines{"brain.Event:1", "10 empty", "9 loss=1.000000", "brain.Event:1", "6 empty", "5 loss=1.000000"});
}

TEST_CASE("scalars that the disk refuses cause one warning, and are written once there is room") {
  const Scratch scratch;
  const auto body = [&](CpuReplica& replica) {
    TensorBoardWriter board{replica, scratch.folder()};
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    rlimit limit{};
    ::getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit tight{.rlim_cur = 90, .rlim_max = limit.rlim_max};  // inside the first scalar's record
    ::setrlimit(RLIMIT_FSIZE, &tight);
    board.scalar("loss", 1, 1);
    board.scalar("loss", 2, 2);
    std::string outcome = outcome_of([&] { return board.flush(), "flushed"; });
    ::setrlimit(RLIMIT_FSIZE, &limit);
    return outcome;
  };
  const auto log = [](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) Process::say(std::string{line});
  };
  const auto lines = Job{Layout{"single", {{}}}, body, {.log = log}}.finish();
  REQUIRE(lines.size() == 2);
  check_message(lines[0], {"lockstep: warning: cannot write TensorBoard events", "File too large", "goes on"});
  check_message(lines[1], {"DataError", scratch.folder(), "File too large"});
  CHECK(events_in(scratch.folder()) == EventLines{"brain.Event:1", "2 empty", "1 loss=1.000000", "2 loss=2.000000"});
}

TEST_CASE("writers share a folder, and one whose curve a later writer takes moves out with all its points") {
  const Scratch scratch;
  scratch.write("events.out.tfevents.4000000000.other-host", "");
  std::vector<std::string> warnings;
  const auto log = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warnings.emplace_back(line);
  };
  static_cast<void>(run_named("single", {.log = log}, [&](CpuReplica& replica) {
    TensorBoardWriter trainer{replica, scratch.folder()};
    TensorBoardWriter{replica, scratch.folder()}.scalar("accuracy", 1, 0);
    trainer.scalar("loss", 1, 8);
    CHECK(warnings.empty());
    TensorBoardWriter second{replica, scratch.folder()};
    second.scalar("loss", 2, 0);
    scratch.write("events.out.tfevents.4000000009.junk", "this is no event file");
    let_writers_look();
    trainer.scalar("loss", 1, 9);
    second.scalar("loss", 2, 1);
    std::filesystem::remove(scratch.path("events.out.tfevents.4000000009.junk"));
    return "";
  }));
  const std::string moved = scratch.path("writer-4000000001.lockstep");
  REQUIRE(warnings.size() == 1);
  check_message(warnings[0], {"lockstep: warning", "has the curve \"loss\"", moved});
  CHECK(events_in(moved) == EventLines{"brain.Event:1", "9 empty", "8 loss=1.000000", "9 loss=1.000000"});
  CHECK(events_in(scratch.folder()) == EventLines{"brain.Event:1", "9 empty", "8 loss=1.000000", "brain.Event:1",
                                                  "1 empty", "0 accuracy=1.000000", "brain.Event:1", "1 empty",
                                                  "0 loss=2.000000", "1 loss=2.000000"});
}

TEST_CASE("a frozen elastic chief keeps no later one from its folder, and adds nothing when it wakes") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) -> std::string {
    TensorBoardWriter board{replica, scratch.folder()};
    const auto group = replica.context()->elastic->generation;
    board.scalar("loss", group > 1 ? 2 : 1, 0);
    replica.barrier();
    if (group == 1 && replica.is_chief()) {
      static_cast<void>(::raise(SIGSTOP));
      board.scalar("loss", 1, 1);
      Process::say("woken");
      wait_for_ever();
    }
    replica.barrier();
    return "done";
  };
  Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            const Options options{.liveness_timeout = std::chrono::seconds{2}, .log = ignore_log};
            return run_elastic(addresses, rank, true, {1, 256}, options, body);
          }};
  check_all(lines_of(job.worker(1).finish()), 1, "done");
  job.worker(0).signal(SIGCONT);
  REQUIRE(job.worker(0).next_line() == "woken");
  CHECK(std::distance(std::filesystem::directory_iterator{scratch.folder()}, {}) == 2);
  CHECK(events_in(scratch.folder()) ==
        EventLines{"brain.Event:1", "1 empty", "0 loss=1.000000", "brain.Event:1", "1 empty", "0 loss=2.000000"});
}

TEST_CASE("a bad folder, tag or step for TensorBoard is named") {
  const Scratch scratch;
  const auto outcome = [](const std::string& folder, const std::string& tag, int step) {
    return outcome_of([&] {
      return run_named("single", {.log = ignore_log}, [&](CpuReplica& replica) {
        TensorBoardWriter{replica, folder}.scalar(tag, 1, step);
        return "ok";
      });
    });
  };
  check_message(outcome(scratch.write("file", "") + "/below", "loss", 0),
                {"DataError", "file/below", "Not a directory"});
  check_message(outcome("", "loss", 0), {"DataError", "the folder \"\""});
  check_message(outcome(scratch.folder(), "", 0), {"ConfigError", "has 0 bytes"});
  check_message(outcome(scratch.folder(), std::string(1025, 'x'), 0), {"ConfigError", "1 to 1024"});
  check_message(outcome(scratch.folder(), "loss", -1), {"ConfigError", "step is -1"});
}

}  // namespace lockstep::test
