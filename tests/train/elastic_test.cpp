// Elastic jobs of real processes. The model counts how often it has seen each example, so any order gives one answer.
#include <doctest/doctest.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <functional>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/commits.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Trains until the file "stop" is there and an epoch has ended. Each worker says "size N" once a group has committed.
std::string count_examples(CpuReplica& replica, const Scratch& scratch) {
  std::vector<int> seen(400'000);  // more than one window, of which 23 are used
  std::uint64_t own_steps = 0;
  const auto keep_first = [&](const std::vector<std::string>& saved) {
    saved.at(0).copy(reinterpret_cast<char*>(&own_steps), 8);
  };
  const State state{replica, TensorList{}.replicated("seen", seen).own("steps", own_steps, keep_first)};
  Commits commits{state};
  Checkpoints checkpoints{state, scratch.path("saved")};
  auto data = distribute(replica, std::views::iota(0U, 23U), {.global_batch = 5, .shuffle_seed = 1});
  if (const auto resumed = commits.resume()) data.restore(resumed->position);
  bool has_spoken = false;
  for (const auto& batch : data.repeat()) {
    for (const unsigned example : replica.all_gather(batch.examples)) ++seen[seen.size() - 1 - example];
    const DataPosition position = data.position();
    expect(++own_steps == position.global_step);
    std::this_thread::sleep_for(2ms);
    if (position.global_step % 3 == 0) {
      commits.commit(position.global_step, position);
      if (!has_spoken) checkpoints.save(position.global_step, position);
      if (!std::exchange(has_spoken, true) && replica.local_rank() == 0)
        Process::say(detail::text("size ", replica.size()));
    }
    if (position.global_step % 5 == 0 && replica.broadcast(std::filesystem::exists(scratch.path("stop")))) break;
  }
  const auto epochs = static_cast<int>(own_steps / 5);
  return std::ranges::count(seen, epochs) == 23 ? "each once an epoch" : "wrong counts";
}

class ElasticJob {
 public:
  ElasticJob(std::size_t listed, bool is_listed, std::pair<int, int> limits = {1, 256}, Options options = {},
             const Hosts* hosts = nullptr)
      : ports_{listed}, is_listed_{is_listed}, limits_{limits}, options_{std::move(options)}, hosts_{hosts} {
    for (std::size_t rank = 0; rank < listed; ++rank)
      addresses.push_back(hosts != nullptr ? Hosts::address(rank, rank) : ports_.addresses()[rank]);
    options_.log = [](LogLevel /*level*/, std::string_view line) {
      if (has(line, "this worker was dropped: the") && !has(line, "has ended")) Process::say("dropped");
      if (has(line, "still waiting")) Process::say(std::string{line});
    };
    for (std::size_t rank = 0; rank < listed; ++rank) start(rank);
  }

  /// How one worker is started, where that differs from the others.
  struct Way {
    int replicas = 1;
    std::optional<std::size_t> as_rank{};
    std::optional<Algorithm> algorithm{};
    Trial first{};
    std::function<void()> before_run{};
  };

  void start(std::size_t seat) { start(seat, Way{}); }

  void start(std::size_t seat, const Way& way) {
    workers_.resize(std::max(workers_.size(), seat + 1));
    workers_[seat] = nullptr;
    workers_[seat] = std::make_unique<Process>([&] {
      if (hosts_ != nullptr) hosts_->enter(seat);
      options_.replicas = way.replicas;
      options_.algorithm = way.algorithm;
      const Body body = [&](CpuReplica& replica) {
        if (way.first) way.first(replica);
        return count_examples(replica, scratch_);
      };
      return run_elastic(addresses, way.as_rank.value_or(seat), is_listed_, limits_, options_, body, way.before_run);
    });
  }

  [[nodiscard]] Process& operator[](std::size_t rank) { return *workers_.at(rank); }

  /// Waits until that worker says `words`.
  void await(std::size_t rank, const std::string& words) {
    for (std::string line; !has(line, words);) {
      line = workers_[rank]->next_line();
      REQUIRE_MESSAGE((has(line, words) || line.starts_with("size") || line == "dropped" || has(line, "still waiting")),
                      rank, ": ", line);
    }
  }

  void finish(std::initializer_list<std::size_t> ranks) {
    scratch_.write("stop", "");
    for (const std::size_t rank : ranks) CHECK(lines_of(workers_[rank]->finish()).back() == "each once an epoch");
  }

  std::vector<std::string> addresses;

 private:
  Scratch scratch_;
  Ports ports_;
  bool is_listed_;
  std::pair<int, int> limits_;
  Options options_;
  const Hosts* hosts_;
  std::deque<std::unique_ptr<Process>> workers_;
};

}  // namespace

TEST_CASE("an elastic job loses its chief and another worker, takes both back, and sees each example once") {
  for (const bool is_listed : {true, false}) {
    ElasticJob job{
        3, is_listed, {1, 256}, {.transport = is_listed ? Transport::automatic : Transport::tcp, .secret = "s"}};
    job.await(1, "size 3");
    job[0].signal(SIGKILL);
    job.await(1, "size 2");
    job.start(0, {.replicas = 2});
    job.await(0, "size 4");
    job[1].signal(SIGKILL);
    job.await(0, "size 3");
    job.start(1);
    job.await(1, "size 4");
    job.finish({0, 1, 2});
  }
}

TEST_CASE("a frozen chief is dropped, hears of it when it wakes, and rejoins") {
  ElasticJob job{3, false, {1, 256}, {.liveness_timeout = 2s}};
  job.await(0, "size 3");
  job[0].signal(SIGSTOP);
  job.await(1, "size 2");
  job[0].signal(SIGCONT);
  job.await(0, "dropped");
  job.await(0, "size 3");
  job.finish({0, 1, 2});
}

TEST_CASE("too few workers wait for more, and one that the cluster never listed joins") {
  ElasticJob job{2, false, {2, 3}};
  job.await(0, "size 2");
  job[1].signal(SIGKILL);
  job.await(0, "only 1 worker would be in it, and LOCKSTEP_MIN_WORKERS");
  job.addresses.emplace_back();
  job.start(1);
  job.start(2);
  job.await(0, "size 3");
  job.start(1);  // so the group has lost one, and takes its replacement
  job.await(1, "size 3");
  job.finish({0, 1, 2});
}

TEST_CASE("a worker that stood by takes a lost one's place, and one that still does ends with the job") {
  ElasticJob job{2, false, {1, 2}};
  job.await(0, "size 2");
  job.addresses.emplace_back();
  job.start(2);
  job[1].signal(SIGKILL);
  job.await(2, "size 2");
  job.start(1);
  job.await(1, "takes new workers when it commits, up to 2");
  job.finish({0, 2});
  CHECK(job[1].finish().empty());
}

TEST_CASE("a worker that was started wrongly leaves alone, and one that is not ready holds nobody up") {
  ElasticJob job{2, false};
  job.await(0, "size 2");
  job.addresses.resize(4);
  job.start(3, {.before_run = [] { Process::say("made"), ::pause(); }});
  job.await(3, "made");

  job.start(2, {.algorithm = Algorithm::star});
  check_message(job[2].finish(), {"ConfigError", "LOCKSTEP_ALGORITHM"});
  job.await(0, "size 2");
  job.start(2, {.first = [](CpuReplica& replica) { replica.barrier(); }});
  check_message(job[2].finish(), {"Mismatch", "barrier"});
  job.await(0, "size 2");
  job.start(2, {.first = [](CpuReplica&) { throw std::runtime_error{"no such file"}; }});
  check_message(job[2].finish(), {"exception", "no such file"});

  job.start(2);
  job.await(2, "size 3");
  job.finish({0, 1, 2});
}

TEST_CASE("all commands, started again beside the survivors, join them and found no second job") {
  ElasticJob job{3, false};
  job.await(1, "size 3");
  job[0].signal(SIGKILL);
  job.await(1, "size 2");
  std::this_thread::sleep_for(1500ms);  // by now they call the chief's address at their slowest
  job.start(3, {.as_rank = 1});
  job.start(4, {.as_rank = 2});
  job.start(0);
  job.await(0, "size 5");
  job.finish({0, 1, 2, 3, 4});
}

TEST_CASE("a later group follows the checkpoint that the job restored, and no other run's") {
  for (const bool restores : {true, false}) {
    const Scratch scratch;
    std::vector<int> weights(4);
    const auto tensors = [&] { return TensorList{}.replicated("weights", weights); };
    check_passes(Layout::threads(1),
                 [&](CpuReplica& replica) { Checkpoints{{replica, tensors()}, scratch.path("saved")}.save(7); });
    const Body body = [&](CpuReplica& replica) {
      const State state{replica, tensors()};
      Checkpoints checkpoints{state, scratch.path("saved")};
      Commits commits{state};
      if (!commits.resume()) {
        expect(!restores || checkpoints.restore().has_value());
        commits.commit(7);
      }
      if (replica.size() == 3 && replica.is_chief()) static_cast<void>(::raise(SIGKILL));
      checkpoints.save(8);
      return "is on disk";
    };
    Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
              return run_elastic(addresses, rank, true, {1, 256}, {.log = ignore_log}, body);
            }};
    for (const std::size_t rank : {1U, 2U})
      CHECK(has(job.worker(rank).finish(), restores ? "is on disk" : "neither saved nor restored"));
  }
}

TEST_CASE("a new group waits for a worker under a ProgressLimit, and each group has its own trace") {
  const Scratch scratch;
  const Body body = [](CpuReplica& replica) {
    if (replica.size() < 4) return detail::text("size ", replica.size());
    replica.barrier();
    if (replica.rank() == 2) static_cast<void>(::raise(SIGKILL));
    if (replica.rank() == 1) {
      const ProgressLimit limit{replica, 100s};
      std::this_thread::sleep_for(3s);
    }
    replica.barrier();
    return std::string{"no loss"};
  };
  Job job{4, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            const Options options{.liveness_timeout = 2s,
                                  .progress_timeout = 2s,
                                  .trace = scratch.path("trace"),
                                  .log = [](LogLevel /*level*/, std::string_view line) {
                                    if (has(line, "was dropped")) Process::say("dropped");
                                  }};
            return run_elastic(addresses, rank, true, {1, 256}, options, body);
          }};
  for (const std::size_t rank : {0U, 1U, 3U})
    CHECK(lines_of(job.worker(rank).finish()) == std::vector<std::string>{"size 3"});
  CHECK(std::filesystem::exists(scratch.path("trace")));
  CHECK(std::ranges::count_if(std::filesystem::directory_iterator{scratch.folder()}, [](const auto& entry) {
          return has(entry.path().filename().string(), "trace.group-");
        }) == 1);
}

TEST_CASE("on a tie the half without the chief stops, though the chief's port refuses it") {
  ElasticJob job{2, true, {1, 256}, {.join_timeout = 6s, .liveness_timeout = 2s}};
  job.await(1, "size 2");
  job[0].signal(SIGKILL);
  check_message(lines_of(job[1].finish()).back(),
                {"PeerLost", "it hears 1 of the 2 workers of group 1", "from its checkpoint"});
}

TEST_CASE("after a partition only the majority goes on, whether the firewall drops or refuses") {
  for (const char* const verdict : {"drop", "reject with tcp reset"}) {
    const Hosts hosts{3};
    if (!hosts.exist()) return;
    ElasticJob job{3, true, {1, 256}, {.join_timeout = 6s, .liveness_timeout = 2s}, &hosts};
    job.await(0, "size 3");
    REQUIRE(hosts.run(
        0,
        detail::text("nft 'table ip cut { chain in { type filter hook input priority 0; iifname eth0 ip protocol tcp ",
                     verdict, "; }; chain out { type filter hook output priority 0; oifname eth0 tcp flags & rst == 0 ",
                     verdict, "; }; }'")));
    job.await(1, "size 2");
    const std::string minority = job[0].finish();
    check_message(lines_of(minority).back(),
                  {"PeerLost: lockstep: this worker cannot go on: after 6 s", "it hears 1 of the 3 workers"});
    CHECK_FALSE(has(minority, "size"));
    job.finish({1, 2});
  }
}

TEST_CASE("a trainer's own exception ends an elastic job, and so does what it cannot keep") {
  const auto outcomes_of = [](const Trial& trial, std::pair<int, int> limits = {1, 256}, bool is_mixed = false) {
    return Job{2,
               [&](const std::vector<std::string>& addresses, std::size_t rank) {
                 const Body body = [&](CpuReplica& replica) { return trial(replica), replica.barrier(), "ok"; };
                 const Options options{.join_timeout = is_mixed ? 3s : 60s, .log = ignore_log};
                 return is_mixed && rank == 0 ? run_worker(addresses, rank, options, body)
                                              : run_elastic(addresses, rank, true, limits, options, body);
               }}
        .finish();
  };
  const auto thrown = outcomes_of([](CpuReplica& replica) { expect(replica.rank() == 0); });
  check_message(thrown.at(0), {"ReplicaFailed", "replica 1", "does not hold"});
  check_message(thrown.at(1), {"exception", "does not hold"});

  const auto check_both = [](const std::vector<std::string>& lines, const char* words) {
    CHECK((lines.size() == 2 && has(lines[0], words) && has(lines[1], words)));
  };
  std::vector<float> one(1);
  check_both(outcomes_of([&](CpuReplica& replica) { const Commits commits{{replica, TensorList{}.own("g", one)}}; }),
             "need a ResizeHook");
  check_both(outcomes_of([](CpuReplica& replica) { Commits{{replica, TensorList{}}}.commit(1); }),
             "call resume() before");
  check_both(outcomes_of([](CpuReplica&) {}, {3, 4}), "lists 2 workers, but this elastic job takes 3 to 4");
  check_both(outcomes_of([](CpuReplica&) {}, {1, 257}), "LOCKSTEP_MAX_WORKERS (the option max_workers) is \"257\"");
  check_both(outcomes_of([](CpuReplica&) { throw PeerLost{"again"}; }), "again");
  check_message(outcomes_of([](CpuReplica&) {}, {1, 256}, true).at(1),
                {"ConfigError", "it is elastic, but this job is not"});
}

TEST_CASE("under any other strategy, commits do nothing") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    Commits commits{{replica, TensorList{}}};
    expect(!commits.resume());
    commits.commit(1);
    expect(!commits.resume());
  });
}

}  // namespace lockstep::test
