// The launcher's decisions and parsers. The scripts beside this file run the program.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "launcher/agent/member_files.hpp"
#include "launcher/agent/ports.hpp"
#include "launcher/console/lines.hpp"
#include "launcher/console/table.hpp"
#include "launcher/doctor/estimate.hpp"
#include "launcher/job/evaluator_monitor.hpp"
#include "launcher/job/policy.hpp"
#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"
#include "launcher/options/command_line.hpp"
#include "launcher/options/host_list.hpp"
#include "launcher/options/hosts.hpp"

namespace {

using namespace launcher;
using namespace std::chrono_literals;
using Lines = std::vector<std::string>;

constexpr TimePoint kStart{1h};

std::string placed(const std::string& file, std::optional<int> workers = {}) {
  std::vector<Host> hosts;
  add_host_file(hosts, file, "f");
  std::string out;
  for (const Host& host : place_tasks(hosts, {workers}, 0))
    out += text(host.user, "@", host.name, "=", host.ports.size(), " ");
  return out;
}

WorkerRecord ended(std::size_t rank, Termination termination, const StatusReport& report = {}) {
  WorkerRecord worker{.rank = rank, .task = {.index = rank}, .host = "a-host-with-a-long-name.example"};
  worker.update(report, kStart + rank * 1s);
  worker.end(termination, kStart + rank * 1s);
  return worker;
}

TEST_CASE("host files give the same hosts however they were saved") {
  for (const char* file :
       {"a slots=2\nb slots=1\n", "a:2\nb", "\xEF\xBB\xBF# ours\r\n\r\n a\tSlots = 2 # big\r\nb\r\n", "a\rb\ra\r",
        "a:2, b:1,", "a\xC2\xA0slots=2 max_slots=4\nb max-slots=1\nc slots=0", "a 2\nb // small",
        "a:2 binding=user:0,2 ifhn=a-ib\nb binding = core", "a ncpus=2 ifip=10.0.0.1 Binding=user:0+1,2+3,b"}) {
    CAPTURE(file);
    CHECK(placed(file) == "@a=2 @b=1 ");
  }
  CHECK(placed({"\xFF\xFE"
                "a\0:\0"
                "2\0\r\0\n\0",
                12}) == "@a=2 ");
  CHECK(placed("me@[fd00::1]:2\nfd00::2\nb username=you") == "me@fd00::1=2 @fd00::2=1 you@b=1 ");
}

TEST_CASE("workers fill the slots, or spread where none are given") {
  CHECK(placed("a:2,b:2,c:2", 3) == "@a=2 @b=1 ");
  CHECK(placed("a,b,c", 7) == "@a=3 @b=2 @c=2 ");
  CHECK_THROWS_WITH(placed("a:2,b", 4), doctest::Contains("the hosts have 3 slots"));
}

TEST_CASE("ps tasks go round the hosts from the last, and the evaluator goes to the chief") {
  const auto tasks = [](const char* list, const TaskCounts& count) {
    std::vector<Host> hosts;
    add_host_list(hosts, list, "-H");
    std::string out;
    for (const Host& host : place_tasks(hosts, count, 7000)) {
      for (std::size_t at = 0; at < host.tasks.size(); ++at)
        out += text(host.tasks[at].file_stem(), "@", host.name, ":", host.ports.at(at), " ");
    }
    return out;
  };
  CHECK(tasks("a,b,c", {2, 1}) == "0@a:7000 1@b:7000 ps0@c:7000 ");
  CHECK(tasks("x:0,a:1,b:1,y:0", {{}, 3, true}) ==
        "0@a:7000 ps1@a:7001 evaluator@a:7002 1@b:7000 ps0@b:7001 ps2@b:7002 ");
}

TEST_CASE("an evaluator that fails early or ends late is mentioned once, unless the job is failing") {
  std::vector<WorkerRecord> tasks{{}, {.task = {lockstep::Role::evaluator}, .host = "a"}};
  EvaluatorMonitor monitor;
  CHECK_FALSE(monitor.next(tasks, true, kStart - 1min));
  std::string expected = "training has finished; waiting for the evaluator on a";
  SUBCASE("late") { tasks[0].is_closed = true; }
  SUBCASE("early") {
    tasks[1].end({Termination::Kind::exited, 3}, kStart);
    expected = "the evaluator on a exited with status 3\n  Training goes on without it.";
  }
  CHECK_FALSE(monitor.next(tasks, true, kStart));
  CHECK_FALSE(monitor.next(tasks, false, kStart + 3s));
  CHECK(monitor.next(tasks, true, kStart + 3s) == expected);
  CHECK_FALSE(monitor.next(tasks, true, kStart + 9s));
}

TEST_CASE("a mistake in a host file is named with its line") {
  for (const char* line : {"-oProxyCommand=x", "-l@a", "a slots=two", "a:2222", "a b", "a:2 slots=2", "$HOST", "4",
                           "a slots=3 max_slots=2", ":2"}) {
    CAPTURE(line);
    CHECK_THROWS_WITH(placed(text("ok\r\n", line)), doctest::Contains("f, line 2, has"));
  }
}

TEST_CASE("output is cut into whole lines of bounded length") {
  LineSplitter splitter;
  CHECK(splitter.feed("one\r", kStart).empty());
  CHECK(splitter.feed("\n\ntw", kStart) == Lines{"one", ""});
  CHECK(splitter.feed("o\n\r1%\r2%\r3%", kStart) == Lines{"two", "1%"});
  CHECK(splitter.feed("\r4%\r5%\n", kStart + 3s) == Lines{"3%", "5%"});
  const std::string full = std::string(kMaxLineBytes - 1, 'x') + "\xC3\xA9";
  CHECK((splitter.feed(full + "y\n", kStart) == Lines{full, "y"}));
}

TEST_CASE("a cell has no escape sequence, and fits in columns") {
  CHECK(fit("\x1b[1;31mred\x1b[0m\x1b]0;title\a\t\xff\b\x1b(B.", 80).text == "red ??.");
  CHECK(fit("a\xE6\x97\xA5\xE6\x9C\xAC", 4).text == "a\xE6\x97\xA5");
}

TEST_CASE("the table fits any terminal, and shows a failed worker") {
  std::vector<WorkerRecord> workers(30, {.host = "a", .latest = std::string(500, 'x')});
  workers.push_back(ended(30, {Termination::Kind::killed, SIGSEGV}));
  for (std::size_t columns = 2; columns < 130; ++columns) {
    const Lines rows = Table::rows(workers, columns, 10);
    CHECK(rows.size() < 11);
    for (const std::string& row : rows) CHECK(row.size() < columns);
    if (columns > 20) CHECK(rows[1].find("SIGSEGV") != std::string::npos);
  }
}

TEST_CASE("the first cause is blamed, whenever it ends") {
  using enum Termination::Kind;
  const std::vector workers{ended(0, {exited, kSavedStatus}), ended(1, {killed, SIGKILL, true}),
                            ended(2, {exited, 1}, {.state = "failed"}), ended(3, {killed, SIGABRT}),
                            ended(4, {killed, SIGKILL})};
  std::string ranks;
  for (const WorkerRecord* worker : by_blame(workers)) ranks += text(worker->rank);
  CHECK(ranks == "43210");
}

TEST_CASE("a signal starts the grace period, and a second Ctrl-C ends it") {
  StopPolicy policy{30s};
  CHECK(policy.on_signal(SIGINT, kStart) == SIGINT);
  CHECK_FALSE(policy.on_signal(SIGINT, kStart + 1ms));
  CHECK_FALSE(policy.on_time(kStart + 29s));
  CHECK(StopPolicy{policy}.on_time(kStart + 30s) == SIGKILL);
  CHECK_FALSE(policy.on_signal(SIGINT, kStart + 2s));
  CHECK(policy.on_time(kStart + 2s) == SIGKILL);
  CHECK(policy.gives_up(kStart + 13s));
}

TEST_CASE("held ports differ, and only one socket listens on each") {
  std::vector<PortReservation> ports;
  std::set<int> numbers;
  while (ports.size() < 500) numbers.insert(ports.emplace_back(0).number());
  CHECK(numbers.size() == 500);
  const lockstep::detail::File listener = ports.front().listen();
  CHECK_THROWS_WITH(PortReservation{ports.front().number()}, doctest::Contains("is in use"));
}

TEST_CASE("a host may be out of reach for as long as its workers would bear") {
  const LaunchOptions mirrored = parse_command_line({"true"}, {});
  CHECK(mirrored.liveness_timeout == 60s);
  CHECK(mirrored.outage_limit() == 300s);
  const LaunchOptions elastic = parse_command_line({"--min-workers", "1", "true"}, {});
  CHECK(elastic.liveness_timeout == 10s);
  CHECK(elastic.outage_limit() == 310s);
  CHECK(parse_command_line({"true"}, {{"LOCKSTEP_JOIN_TIMEOUT", "5"}}).outage_limit() == 60s);
  CHECK(parse_command_line({"-x", "LOCKSTEP_LIVENESS_TIMEOUT=900", "true"}, {}).outage_limit() == 900s);
}

TEST_CASE("in a job script, the doctor takes the scheduler's hosts") {
  const LaunchOptions options = parse_command_line({"doctor"}, {{"LSB_MCPU_HOSTS", "localhost 4 far-node 2"}});
  CHECK(options.hosts_source == "LSB_MCPU_HOSTS");
  CHECK(options.hosts.size() == 2);
  CHECK_THROWS_WITH(static_cast<void>(parse_command_line({"doctor"}, {{"PBS_NUM_NODES", "2"}})),
                    doctest::Contains("pass -H"));
}

TEST_CASE("a certificate has a worker's last position, and comes only once its process has ended") {
  bool can_write = true;
  SUBCASE("its position is written") {}
  SUBCASE("a write fails") { can_write = false; }
  std::string folder = std::filesystem::temp_directory_path() / "members.XXXXXX";
  REQUIRE(::mkdtemp(folder.data()) != nullptr);
  MemberFiles members{folder};
  const std::string own = members.add_worker(3);
  const pid_t worker = ::fork();
  if (worker == 0) {
    {
      lockstep::detail::PositionFile position{own, 77};
      REQUIRE_FALSE(position.record(1));
      const rlimit no_bytes{};
      if (!can_write && ::signal(SIGXFSZ, SIG_IGN) != SIG_ERR) ::setrlimit(RLIMIT_FSIZE, &no_bytes);
      REQUIRE_FALSE(position.record(2));
    }
    ::_exit(::raise(SIGSTOP));
  }
  ::waitpid(worker, nullptr, WUNTRACED);
  const std::vector<Packet> alive = members.scan(kStart);
  ::kill(worker, SIGKILL);
  ::waitpid(worker, nullptr, 0);
  const std::vector<Packet> dead = members.scan(kStart + 1s);
  CHECK(members.scan(kStart + 2s).empty());
  std::filesystem::remove_all(folder);

  REQUIRE(alive.size() == (can_write ? 1 : 0));
  REQUIRE(dead.size() == alive.size());
  if (!can_write) return;
  CHECK(std::get<MemberFound>(alive[0]).rank == 3);
  CHECK(std::get<MemberDied>(dead[0]).certificate.id == 77);
  CHECK(std::get<MemberDied>(dead[0]).certificate.generation == 2);
}

TEST_CASE("a worker that reports a group has trained, though it has counted no step and has never waited") {
  WorkerRecord worker{};
  worker.update({.state = "running"}, kStart);
  CHECK_FALSE(worker.has_trained);
  worker.update({.state = "running", .group = 3}, kStart);
  CHECK(worker.has_trained);
}

TEST_CASE("the estimate follows the bytes that a host sends") {
  const AllReduceEstimate slow{.hosts = 4, .round_trip = 0.01, .bytes_per_second = 10e6, .bytes = 100e6};
  CHECK(slow.seconds() == doctest::Approx(15.01));
  CHECK(slow.describe().find("would pay: 7.51 s with Wire::bf16") != std::string::npos);
  CHECK(AllReduceEstimate{2, 0.0001, 5e9, 100e6}.describe().find("would not pay") != std::string::npos);
  CHECK(AllReduceEstimate{2, 0.01, 10e6, 1000}.describe().find("latency") != std::string::npos);
}

TEST_CASE("the advice is the least lossy wire that keeps the hosts busy, or else local steps") {
  const AllReduceEstimate slow{.hosts = 4, .round_trip = 0.01, .bytes_per_second = 10e6, .bytes = 100e6};
  CHECK(slow.advice(200).ends_with("200 s a step: Wire::exact at every step\n"));
  CHECK(slow.advice(100).ends_with("Wire::bf16 at every step\n"));
  CHECK(slow.advice(40).ends_with("Wire::int8 at every step\n"));
  CHECK(slow.advice(20).ends_with("Wire::int4 at every step\n"));
  CHECK(slow.advice(std::nullopt).find("100 ms a step: LocalSteps with Wire::int4 and every = 30") !=
        std::string::npos);
  CHECK(slow.advice(0.05).ends_with("LocalSteps with sparsity = 13 and every = 30\n"));
  CHECK(slow.advice(0.005).ends_with("LocalSteps with sparsity = 64 and every = 59\n"));
  CHECK(AllReduceEstimate{40, 0.01, 10e6, 100e6}.advice(0.05).ends_with("Wire::int4 and every = 63\n"));
}

TEST_CASE("the doctor says what sharing work by speed would save") {
  const Lines names{"ann", "bob", "cy"};
  CHECK(advice_on_balance(names, std::vector{1.02, 1.0, 1.04}, 5).ends_with("would not pay."));
  const std::string advice = advice_on_balance(names, std::vector{0.2, 1.0, 0.2}, 5);
  CHECK(advice.starts_with("bob takes 5.00 times as long as ann"));
  CHECK(advice.ends_with("could save up to 73% of the compute time."));

  const auto times = [](const std::string& list) {
    return parse_command_line({"doctor", "-H", "ann,bob", "--step-time", list}, {}).step_seconds;
  };
  CHECK(times("0.5") == std::vector{0.5});
  CHECK(times("0.5, 2") == std::vector{0.5, 2.0});
  CHECK_THROWS_WITH(times("1,2,3"), doctest::Contains("3 times for 2 hosts"));
  for (const char* const list : {"", "1,", ",1", "1,,2", "0,5", "1,fast"})
    CHECK_THROWS_WITH(times(list), doctest::Contains("must be a number of seconds"));
}

}  // namespace
