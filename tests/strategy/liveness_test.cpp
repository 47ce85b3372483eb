// Telling the dead from the slow: frozen workers, cut links, late replicas and the progress limit. These tests mostly
// wait, so each runs its jobs side by side.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <deque>
#include <fstream>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/progress_limit.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::Clock;
using detail::Duration;
using detail::text;
using detail::TimePoint;

constexpr auto kLiveness = 4s;

/// A line that a worker said, and when. All processes of a machine have the same steady clock.
struct Stamped {
  static void say(std::string_view line) { Process::say(text(Clock::now().time_since_epoch().count(), " ", line)); }

  explicit Stamped(const std::string& said) : at{Duration{std::stoll(said)}}, line{said.substr(said.find(' ') + 1)} {}

  TimePoint at;
  std::string line;
};

/// Works until something fails, and says its warnings and its error with their times.
std::string run_stamped(const std::vector<std::string>& addresses, std::size_t rank, Worker worker = {}) {
  const Options options{.replicas = worker.replicas,
                        .transport = worker.transport,
                        .liveness_timeout = kLiveness,
                        .progress_timeout = 3 * kLiveness,
                        .algorithm = kUsesAllLinks,
                        .log = [](LogLevel level, std::string_view line) {
                          if (level == LogLevel::warning) Stamped::say(line);
                        }};
  static_cast<void>(run_worker_then(addresses, rank, options, reduce_now_and_then, Stamped::say));
  return "";
}

Job::Program stamped_in(const Layout& layout) {
  return
      [layout](const auto& addresses, std::size_t rank) { return run_stamped(addresses, rank, layout.workers[rank]); };
}

/// The addresses of a job with one worker on each of `count` hosts.
std::vector<std::string> one_on_each_host(std::size_t count) {
  std::vector<std::string> addresses;
  while (addresses.size() < count) addresses.push_back(Hosts::address(addresses.size(), addresses.size()));
  return addresses;
}

Job::Program stamped_on(const Hosts& hosts) {
  return [&hosts](const auto& loopback, std::size_t rank) {
    hosts.enter(rank);
    return run_stamped(one_on_each_host(loopback.size()), rank);
  };
}

/// Waits for a worker of `run_stamped`, whose error must hold `parts` and come in time for a silence that began at
/// `since`. Returns whether it warned of that silence first.
bool check_lost(Process& worker, TimePoint since, std::initializer_list<std::string> parts) {
  const std::string output = worker.finish();
  CAPTURE(output);
  const std::vector<std::string> lines = lines_of(output);
  REQUIRE((!lines.empty() && output.ends_with('\n')));
  const Stamped error{lines.back()};
  check_message(error.line, parts);
  CHECK(error.at - since > kLiveness / 2);
  CHECK(error.at - since < kLiveness + 1s + kSlack);
  return std::ranges::any_of(lines, [&](const std::string& line) {
    const Stamped warning{line};
    return warning.line.starts_with("lockstep: warning: ") &&
           warning.line.find("nothing has been heard from") != std::string::npos && warning.at - since > 500ms &&
           warning.at - since < 2s + kSlack && error.at - warning.at > 1s;
  });
}

/// Workers 1 and 2 send each other more than their small windows hold, and neither reads while the chief is late. The
/// kernels then probe ever more rarely. Any warning but that about lateness is said.
Job::Program with_full_links(const Hosts& hosts, const Gate& chief_arrives) {
  return [&](const std::vector<std::string>&, std::size_t rank) {
    const auto say_other_warnings = [](LogLevel level, std::string_view line) {
      if (line.find("The job goes on waiting") == std::string_view::npos) say_warnings(level, line);
    };
    hosts.enter(rank);
    std::ofstream{"/proc/sys/net/ipv4/tcp_rmem"} << "4096 16384 16384";  // the namespace's own
    return run_worker(one_on_each_host(3), rank,
                      {.liveness_timeout = 3s, .algorithm = kUsesAllLinks, .log = say_other_warnings},
                      [&](CpuReplica& replica) {
                        say_running(replica);
                        if (replica.is_chief()) chief_arrives.wait();
                        std::vector<int> values(2'000'000, 1);
                        replica.all_reduce(values);
                        return text(values.back());
                      });
  };
}

/// Workers 1 and 2 lose each other, and both still reach the chief.
void cut_one_from_two(const Hosts& hosts, const std::string& verdict = "drop") {
  REQUIRE_MESSAGE(
      hosts.run(1, text("nft 'table ip cut { chain in { type filter hook input priority 0; ip saddr ", Hosts::ip(2),
                        " ip protocol tcp ", verdict, "; }; chain out { type filter hook output priority 0; ip daddr ",
                        Hosts::ip(2), " tcp flags != rst drop; }; }'")),
      "is nftables installed?");
}

/// Replica `slow` takes longer than a progress limit of 2 s inside a section, and a little more after it.
Body slow_in_a_section(int slow) {
  return [slow](CpuReplica& replica) {
    replica.barrier();
    if (replica.rank() == slow) {
      {
        const ProgressLimit limit{replica, 1h};
        std::this_thread::sleep_for(3s);
      }
      std::this_thread::sleep_for(600ms);
    }
    return text(replica.all_reduce(1));
  };
}

}  // namespace

TEST_CASE("a frozen worker, a frozen chief and a cut link give a warning, then an error at the liveness limit") {
  const Hosts pair{2};
  const Hosts triangle{3};
  Job frozen_peer{3, stamped_in(Layout::processes(3))};
  Job frozen_chief{3, stamped_in(Layout::mixed())};
  await_start(frozen_peer);
  await_start(frozen_chief);
  std::optional<Job> unplugged;
  std::optional<Job> filtered;
  TimePoint unplugged_at;
  TimePoint filtered_at;
  if (pair.exist() && triangle.exist()) {
    await_start(unplugged.emplace(2, stamped_on(pair)));
    await_start(filtered.emplace(3, stamped_on(triangle)));
    REQUIRE(pair.run(0, "ip link set eth0 down"));
    unplugged_at = Clock::now();
    cut_one_from_two(triangle);
    filtered_at = Clock::now();
  }
  frozen_peer.worker(1).signal(SIGSTOP);
  frozen_chief.worker(0).signal(SIGSTOP);
  const TimePoint frozen_at = Clock::now();

  const auto lost = [](const std::string& name) { return text("PeerLost: lockstep: ", name, " is lost"); };
  CHECK(check_lost(frozen_peer.worker(0), frozen_at, {lost(frozen_peer.worker_name(1)), "4 s"}));
  check_lost(frozen_peer.worker(2), frozen_at, {lost(frozen_peer.worker_name(1)), "4 s"});
  for (const std::size_t worker : {1U, 2U}) {
    CHECK(check_lost(frozen_chief.worker(worker), frozen_at, {lost(frozen_chief.worker_name(0)), "4 s"}));
  }
  for (Process* const frozen : {&frozen_peer.worker(1), &frozen_chief.worker(0)}) {
    frozen->signal(SIGCONT);
    check_message(Stamped{lines_of(frozen->finish()).back()}.line, {"PeerLost:"});
  }
  if (!unplugged) return;

  CHECK(check_lost(unplugged->worker(0), unplugged_at, {lost("worker 1 (10.77.0.2:7001)")}));
  CHECK(check_lost(unplugged->worker(1), unplugged_at, {lost("worker 0 (10.77.0.1:7000)")}));
  bool warned = false;
  for (const std::size_t worker : {0U, 1U, 2U}) {
    warned |= check_lost(filtered->worker(worker), filtered_at,
                         {"PeerLost:", "the link between", "worker 1 (10.77.0.2:7001)", "worker 2 (10.77.0.3:7002)"});
  }
  CHECK(warned);
}

TEST_CASE("slow is not dead: a late chief is named now and again, and trips nothing; nor does a stop") {
  const Gate saved;
  const auto slow_chief = [&](CpuReplica& replica) {
    say_running(replica);
    if (replica.is_chief()) saved.wait();
    sum_floats(replica, 10);
    return "finished";
  };
  const Options talkative{.liveness_timeout = 1s, .log = say_warnings};
  Job threads{Layout::threads(4), slow_chief, talkative};
  Job workers{{"multi", {{1}, {2}, {3, Transport::tcp}}}, slow_chief, talkative};
  Job stopped{Layout::mixed(), slow_chief, {.liveness_timeout = 2s}};
  for (Job* const job : {&threads, &workers, &stopped}) await_start(*job);

  for (const std::size_t worker : {0U, 1U, 2U}) stopped.worker(worker).signal(SIGSTOP);
  // One line for each worker, at the liveness limit and then ever less often.
  for (const char* const waited : {"1 s", "2 s", "4 s"}) {
    const std::string call = text("is at collective #2, all_reduce(float x 10, sum), and has waited for ", waited);
    check_message(threads.worker(0).next_line(),
                  {"lockstep: warning: replica ", call + ": replica 0 has not reached it",
                   "up to 1800 s (LOCKSTEP_PROGRESS_TIMEOUT)"});
    for (const std::size_t worker : {1U, 2U}) {
      check_message(workers.worker(worker).next_line(),
                    {"lockstep: warning: replica ", call + ": replica 0 (worker 0, ", "has not reached it"});
    }
  }
  for (const std::size_t worker : {0U, 1U, 2U}) stopped.worker(worker).signal(SIGCONT);
  std::this_thread::sleep_for(500ms);
  saved.open();

  check_all(threads.finish(), 4, "finished");
  check_all(workers.finish(), 6, "finished");
  check_all(stopped.finish(), 4, "finished");
}

TEST_CASE("a link that is full both ways is not taken for cut, unless it is; and one that is reset is named") {
  const std::array hosts{Hosts{3}, Hosts{3}, Hosts{3}};
  if (!hosts[0].exist()) return;
  const Gate arrives;
  Job sound{3, with_full_links(hosts[0], arrives)};
  Job cut{3, with_full_links(hosts[1], arrives)};
  Job reset{3, stamped_on(hosts[2])};
  for (Job* const job : {&sound, &cut, &reset}) await_start(*job);
  cut_one_from_two(hosts[2], "reject with tcp reset");
  std::this_thread::sleep_for(7s);  // by now the probes are over 6 s apart

  cut_one_from_two(hosts[1]);
  const TimePoint cut_at = Clock::now();
  check_message(lines_of(cut.worker(1).finish()).back(), {"PeerLost", "the link between worker 1", "and worker 2"});
  CHECK(Clock::now() - cut_at < 3s + 1s + kSlack);
  arrives.open();
  check_all(sound.finish(), 3, "3");
  check_message(Stamped{lines_of(reset.worker(0).finish()).back()}.line,
                {"PeerLost", "the data connection from worker 2 (10.77.0.3:7002) to worker 1", "reset"});
}

TEST_CASE("only the progress limit ends a wait, and a ProgressLimit changes it for the whole job") {
  const Options usual{.progress_timeout = 2s};
  const Gate checked;
  const std::vector layouts{Layout::threads(4), Layout::tcp(4), Layout::mixed()};
  std::deque<Job> stuck;
  std::deque<Job> excused;
  for (const Layout& layout : layouts) {
    const auto stuck_after_a_section = [&](CpuReplica& replica) {
      {
        const ProgressLimit over{replica, 1h};
        replica.barrier();
      }
      if (replica.rank() == 3) checked.wait();
      const std::string outcome = outcome_of([&] {
        sum_floats(replica, 10);
        return "returned";
      });
      if (replica.is_chief()) Process::say(outcome);
      return outcome;
    };
    stuck.emplace_back(layout, stuck_after_a_section, usual);
    for (const int slow : {0, 3}) excused.emplace_back(layout, slow_in_a_section(slow), usual);
  }
  Job shortened{Layout::tcp(2), [&](CpuReplica& replica) {
                  const ProgressLimit everybodys{replica, 2s};
                  if (!replica.is_chief()) {
                    const ProgressLimit longest{replica, 2.5s};
                    const ProgressLimit innermost{replica, 1s};
                    replica.barrier();
                    checked.wait();
                  }
                  for (;;) replica.barrier();
                  return "";
                }};

  for (Job& job : excused) check_all(job.finish(), 4, "4");
  check_message(shortened.worker(0).finish(),
                {"Timeout:", "has waited for 2.5 s: replica 1", "raise the open lockstep::ProgressLimit"});
  for (Job& job : stuck) check_message(job.worker(0).next_line(), {"Timeout:"});
  checked.open();
  for (std::size_t index = 0; index < layouts.size(); ++index) {
    const std::vector<std::string> endings = stuck[index].finish();
    CHECK(endings.size() == layouts[index].workers.size());
    for (const std::string& ending : endings) {
      check_message(ending, {"Timeout:", "collective #2, all_reduce(float x 10, sum)", "2 s: replica 3",
                             "has not reached it", "raise LOCKSTEP_PROGRESS_TIMEOUT"});
    }
  }
}

}  // namespace lockstep::test
