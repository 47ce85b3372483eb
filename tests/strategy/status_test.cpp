// The status lines, as a launcher reads them.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <csignal>
#include <fstream>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/sampler.hpp>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

std::vector<nlohmann::json> status_lines(const std::string& path) {
  std::vector<nlohmann::json> lines;
  std::ifstream file{path};
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (line.size() >= PIPE_BUF) throw std::runtime_error{"a line is too long for a pipe"};
    lines.push_back(nlohmann::json::parse(line));
  }
  return lines;
}

/// Such as "joining running done".
std::string states_in(const std::string& path) {
  std::string states;
  for (const auto& line : status_lines(path)) {
    const std::string state = line.at("state");
    if (!states.ends_with(state)) states += (states.empty() ? "" : " ") + state;
  }
  return states;
}

/// Two workers, each with a status file named by its rank.
Job start_with_status(const Scratch& scratch, const Body& body, decltype(&run_worker) drive = run_worker) {
  return Job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
               return drive(addresses, rank, {.status = scratch.path(std::to_string(rank)), .log = ignore_log}, body);
             }};
}

}  // namespace

TEST_CASE("status lines count the steps and the whole job's examples, under every strategy") {
  for (const Layout& layout : {Layout{"single", {{}}}, Layout::threads(3), Layout::mixed()}) {
    CAPTURE(layout.name());
    const Scratch scratch;
    const std::string path = scratch.path("status");
    const auto body = [](CpuReplica& replica) {
      const auto resumed = Sampler{replica, {.size = 10, .global_batch = 4}}.epoch(2);  // steps 7 to 9
      std::size_t seen = 0;
      for (std::ptrdiff_t step = 0; step < 3; ++step) seen += resumed[step].global_size + resumed[step].indices.size();
      for (const auto& batch : distribute(replica, std::vector<int>(7), {.global_batch = 5})) seen += batch.global_size;
      return seen > 0 ? "ok" : "none";
    };
    check_all(Job{layout, body, {.status = path}}.finish(), layout.replicas(), "ok");
    std::size_t done = 0;
    for (const auto& line : status_lines(path)) {
      if (line.at("state") != "done") continue;
      ++done;
      CHECK(line.at("step") == 11);
      CHECK(line.at("examples") == 17);
      CHECK(line.at("waiting_seconds") <= line.at("seconds"));
    }
    CHECK(done == layout.workers.size());
    if (done == 1) CHECK(states_in(path) == "joining running done");
  }
}

TEST_CASE("status lines show a wait while it lasts, and only on the worker that waits") {
  const Scratch scratch;
  Job job = start_with_status(scratch, [&](CpuReplica& replica) {
    while (replica.is_chief() && status_lines(scratch.path("1")).back().at("waiting_seconds") < 0.6) {
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    replica.barrier();
    return "ok";
  });
  check_all(job.finish(), 2, "ok");
  const auto chiefs = status_lines(scratch.path("0")).back();
  CHECK(chiefs.at("seconds").get<double>() - chiefs.at("waiting_seconds").get<double>() > 0.3);
}

TEST_CASE("a failure is the own of the worker that threw, and its text survives") {
  const Scratch scratch;
  const Body body = [](CpuReplica& replica) {
    replica.barrier();  // or the chief may still be joining
    if (!replica.is_chief()) throw std::runtime_error{"\"損失\"\\\n\xff" + std::string(3000, '"')};
    replica.barrier();
    return "ok";
  };
  std::string cause = "threw \"\"損失\"\\\\x0a\\xff\"\"";
  SUBCASE("in run") { static_cast<void>(start_with_status(scratch, body).finish()); }
  SUBCASE("with no run") {
    static_cast<void>(start_with_status(scratch, body, use_lone_replica).finish());
    cause = "an exception is ending";
  }
  for (const std::string rank : {"0", "1"}) {
    CHECK(states_in(scratch.path(rank)) == "joining running failed");
    CHECK(status_lines(scratch.path(rank)).back().at("own") == (rank == "1"));
  }
  check_message(status_lines(scratch.path("1")).back().at("cause"), {"", cause});
}

TEST_CASE("a lost worker is not the survivor's own failure, and the line is there before the exception") {
  const Scratch scratch;
  Job job = start_with_status(scratch, [&](CpuReplica& replica) -> std::string {
    replica.barrier();
    if (!replica.is_chief()) static_cast<void>(std::raise(SIGKILL));
    static_cast<void>(outcome_of([&] {
      for (;;) replica.barrier();
      return "";
    }));
    ::_exit(0);
  });
  static_cast<void>(job.finish());
  const auto last = status_lines(scratch.path("0")).back();
  CHECK(last.at("own") == false);
  check_message(last.at("cause"), {"", "worker 1"});
}

TEST_CASE("status lines tell of a strategy that cannot start, and of an exception on one device") {
  const Scratch scratch;
  const auto last_line = [&](int replicas) {
    const Options options{.replicas = replicas, .status = scratch.path("status"), .log = ignore_log};
    static_cast<void>(outcome_of([&] {
      return run_named("single", options, [](CpuReplica&) -> std::string { throw std::runtime_error{"no data"}; });
    }));
    const auto last = status_lines(*options.status).back();
    return last.at("own").dump() + " " + last.at("cause").get<std::string>();
  };
  check_message(last_line(0), {"true the option replicas is 0"});
  check_message(last_line(1), {"true replica 0 threw \"no data\""});
}

TEST_CASE("a FIFO that is unread, full or deserted does a job no harm, and a bad path is a warning") {
  const Scratch scratch;
  std::string path = scratch.path("fifo");
  REQUIRE(::mkfifo(path.c_str(), 0600) == 0);
  std::string kind;
  SUBCASE("unread") { kind = "unread"; }
  SUBCASE("full") { kind = "full"; }
  SUBCASE("deserted") { kind = "deserted"; }
  SUBCASE("no folder") { path = scratch.path("missing/status"); }
  Process worker{[&] {
    static_cast<void>(std::signal(SIGPIPE, SIG_DFL));
    detail::File reader{kind == "unread" ? -1 : ::open(path.c_str(), O_RDWR | O_NONBLOCK)};
    const std::string page(PIPE_BUF, ' ');
    while (kind == "full" && ::write(reader.get(), page.data(), page.size()) > 0) {
    }
    const auto log = [](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) Process::say(std::string{line});
    };
    return run_named("single", {.status = path, .log = log}, [&](CpuReplica&) {
      if (kind == "deserted") reader = detail::File{};
      return "ok";
    });
  }};
  if (kind.empty()) check_message(worker.next_line(), {"lockstep: warning: no status lines", path, "No such file"});
  CHECK(worker.finish() == "ok\n");
}

}  // namespace lockstep::test
