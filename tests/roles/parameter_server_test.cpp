// Parameter-server jobs of real processes. The model counts how often it has seen each example, so any order of the
// steps gives one answer.
#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <lockstep/roles/parameter_server.hpp>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "roles/tasks.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using Servers = ServerHandle<Cpu>;

constexpr std::size_t kExamples = 48;
constexpr std::size_t kEpochs = 4;
constexpr std::size_t kDense = 300'000;  // more than a socket takes at once
constexpr SamplerOptions kData{.size = kExamples, .global_batch = 4, .shuffle_seed = 3};

/// The slot sums the gradients, and the weights copy it: so both must be kept.
void count(const ParameterUpdate& part) {
  for (std::size_t index = 0; index < part.weights.size(); ++index)
    part.weights[index] = part.slots[0][index] += part.gradients[index];
}

struct Counting {
  ServerOptions training{.tensors = {{"dense", {kDense}}, {"seen", {kExamples, 2}}}, .slots = {"sum"}, .update = count};
  Options options{.log = ignore_log};
  std::function<void(Servers&)> before_push = [](Servers&) {};

  std::string operator()(const Cluster& cluster) const {
    ParameterServer<Cpu> strategy{cluster, training, options};
    const auto results = strategy.run([this](Servers& servers) { return work(servers); });
    return results.empty() ? "served" : results.front();
  }

  std::string work(Servers& servers) const {
    std::vector<float> dense(kDense);
    const std::vector<float> ones(kDense, 1);
    for (const Batch& batch : servers.batches(kData, kEpochs)) {
      servers.pull(TensorParts{}.whole("dense", dense));
      expect(dense.back() >= static_cast<float>(servers.position().global_step));
      before_push(servers);
      const std::vector<float> rows(2 * batch.indices.size(), 4 / static_cast<float>(batch.global_size));
      servers.push(TensorParts{}.rows("seen", batch.indices, rows).whole("dense", ones));
    }
    std::vector<float> all(kDense + (2 * kExamples));
    servers.pull(all);
    const auto steps = static_cast<float>(servers.position().global_step);
    if (servers.position().epoch < kEpochs) return "stopped";
    const bool is_right =
        std::ranges::count(all, steps) == kDense && std::ranges::count(all, float{kEpochs}) == 2 * kExamples;
    return is_right ? "each once an epoch" : "wrong counts";
  }
};

void check_finished(Tasks& job, std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    CAPTURE(name);
    CHECK(lines_of(job[name].finish()).back() == (name.starts_with("ps") ? "served" : "each once an epoch"));
  }
}

/// From the second epoch on, each worker says "holding" and keeps its batch, until the file "go" is there.
Counting pausing(const Scratch& scratch) {
  return {.options = {.liveness_timeout = 3s, .log = ignore_log}, .before_push = [&scratch](Servers& servers) {
            if (servers.position().epoch == 0 || std::filesystem::exists(scratch.path("go"))) return;
            Process::say("holding");
            await_file(scratch, "go");
          }};
}

}  // namespace

TEST_CASE("every example counts once an epoch, asynchronously, with bounded staleness, and with K of N") {
  for (int mode = 0; mode < 4; ++mode) {
    CAPTURE(mode);
    Counting counting{.options = {.secret = mode == 0 ? "s" : "", .log = ignore_log}};
    if (mode == 1) counting.training.max_staleness = 0;
    if (mode >= 2) counting.training.gradients_per_step = mode == 2 ? 2 : 4;
    Tasks job{3, 2, counting};
    check_finished(job.start_all(), {"worker 0", "worker 1", "worker 2", "ps 0", "ps 1"});
  }
}

TEST_CASE(
    "a killed, a frozen and a stuck worker's batches go to others, and one that is started again rightly rejoins") {
  for (const bool is_synchronous : {false, true}) {
    const Scratch scratch;
    Counting counting = pausing(scratch);
    if (is_synchronous) counting.training.gradients_per_step = 4;
    counting.before_push = [pause = counting.before_push](Servers& servers) {
      pause(servers);
      if (servers.rank() == 3 && servers.position().epoch == 1) wait_for_ever();
    };
    Tasks job{4, 2, [&](const Cluster& cluster) { return counting(cluster); }};
    job.start_all();
    for (const char* const name : {"worker 1", "worker 2", "worker 3"}) REQUIRE(job[name].next_line() == "holding");
    job["worker 1"].signal(SIGKILL);
    job["worker 2"].signal(SIGSTOP);
    counting.training.slots.emplace_back("wrong");
    check_message(job.start("worker 1")["worker 1"].finish(), {"ConfigError", "the same tensors"});
    counting.training.slots.pop_back();
    job.start("worker 1");
    REQUIRE(job["worker 1"].next_line() == "holding");
    scratch.write("go", "");
    check_finished(job, {"worker 0", "worker 1", "ps 0", "ps 1"});
    job["worker 2"].signal(SIGCONT);
    check_message(job["worker 2"].finish(), {"PeerLost", "this worker was dropped"});
  }
}

TEST_CASE("no batch becomes overdue while the whole job is stopped") {
  using namespace std::chrono_literals;
  const Scratch scratch;
  Tasks job{2, 1, [&](const Cluster& cluster) {
              const ServerOptions training{.tensors = {{"w", {1}}}, .update = [](const ParameterUpdate&) {}};
              ParameterServer<Cpu> strategy{cluster, training, {.liveness_timeout = 3s, .log = ignore_log}};
              int batches = 0;
              strategy.run([&](Servers& servers) {
                for ([[maybe_unused]] const Batch& batch : servers.batches({.size = 2, .global_batch = 1}, 1)) {
                  if (!servers.is_chief()) scratch.write("held", "");
                  await_file(scratch, servers.is_chief() ? "held" : "go");
                  servers.push(std::vector<float>{1});
                  if (++batches == 1 && servers.is_chief()) Process::say("pushed");
                }
              });
              return std::to_string(batches);
            }};
  REQUIRE(job.start_all()["worker 0"].next_line() == "pushed");
  for (const char* const name : {"worker 0", "worker 1", "ps 0"}) job[name].signal(SIGSTOP);
  std::this_thread::sleep_for(4s);
  for (const char* const name : {"worker 0", "worker 1", "ps 0"}) job[name].signal(SIGCONT);
  std::this_thread::sleep_for(200ms);  // for the chief to give the batch away, if it were to
  scratch.write("go", "");
  for (const char* const name : {"worker 0", "worker 1"}) CHECK(job[name].finish() == "1");
}

TEST_CASE("the loss of a ps or of the chief is named everywhere, and the job resumes from its checkpoint") {
  for (const std::size_t victim : {0U, 3U}) {
    const Scratch scratch;
    Counting counting = pausing(scratch);
    counting.training.checkpoints = scratch.path("saved");
    counting.training.checkpoint_every = 5;
    Tasks job{2, 2, counting};
    job.start_all();
    REQUIRE(job["worker 0"].next_line() == "holding");
    const std::string lost = victim == 0 ? "worker 0" : "ps 1";
    job[lost].signal(victim == 0 ? SIGKILL : SIGSTOP);
    scratch.write("go", "");
    for (const std::string name : {"worker 0", "worker 1", "ps 0", "ps 1"}) {
      if (name != lost)
        check_message(lines_of(job[name].finish()).back(), {"PeerLost", job.in_full(victim) + " is lost"});
    }

    counting.before_push = [](Servers& servers) { expect(servers.first_step() == 12); };
    Tasks again{3, 1, counting};
    check_finished(again.start_all(), {"worker 0", "worker 1", "worker 2", "ps 0"});
  }
}

TEST_CASE("a job goes on from the newest sound checkpoint on any worker's disk, and says which") {
  const Scratch scratch;
  Counting counting;
  counting.training.checkpoints = scratch.path("2");
  counting.training.checkpoint_options = {.keep_last = 4, .settings = {{"seed", 3}}};
  Tasks first{1, 1, counting};
  check_finished(first.start_all(), {"worker 0", "ps 0"});
  const auto file = [](const std::string& disk, int epoch) {
    return detail::text(disk, "/checkpoint-00000", epoch, "-step-", 12 * epoch, ".safetensors");
  };
  std::filesystem::create_directory(scratch.path("1"));
  std::filesystem::rename(scratch.path(file("2", 4)), scratch.path(file("1", 4)));
  std::filesystem::rename(scratch.path(file("2", 2)), scratch.path(file("1", 2)));
  std::fstream{scratch.path(file("1", 4))}.seekp(-1, std::ios::end).put('x');

  counting.options.log = [](LogLevel /*level*/, std::string_view line) {
    if (has(line, "restored") || has(line, "damaged")) Process::say(std::string{line});
  };
  const auto on_own_disk = [&](const Cluster& cluster) {
    counting.training.checkpoints = scratch.path(std::to_string(cluster.rank()));
    return counting(cluster);
  };
  counting.training.checkpoint_options.settings = {{"seed", 4}};
  Tasks reseeded{3, 1, on_own_disk};
  check_message(reseeded.start_all()["worker 0"].finish(), {"ConfigError", reseeded.in_full(1), "other settings"});
  check_message(reseeded["worker 2"].finish(), {"ReplicaFailed", "other settings"});

  counting.training.checkpoint_options.settings = {{"seed", 3}};
  counting.before_push = [](Servers& servers) { expect(servers.first_step() == 36); };
  Tasks again{3, 2, on_own_disk};
  const auto lines = lines_of(again.start_all()["worker 0"].finish());
  REQUIRE(lines.size() == 3);
  check_message(lines[0], {"lockstep: warning", "(worker 1)", file("1", 4), "is damaged", "Going back to step 36"});
  check_message(lines[1], {"lockstep: restored step 36", file("2", 3), "on host", "(worker 2)"});
  CHECK(lines[2] == "each once an epoch");
  check_finished(again, {"worker 1", "worker 2", "ps 0", "ps 1"});

  Tasks same_run{3, 1, on_own_disk};
  check_message(same_run.start_all()["worker 0"].finish(),
                {"lockstep: restored step 48", file("0", 4), "each once an epoch"});
}

TEST_CASE("a job whose workers have checkpoints of different runs lists them, and does not go on without a disk") {
  const Scratch scratch;
  Counting counting;
  for (const char* const disk : {"0", "1"}) {
    counting.training.checkpoints = scratch.path(disk);
    Tasks job{1, 1, counting};
    check_finished(job.start_all(), {"worker 0", "ps 0"});
  }
  bool ends_early = false;
  const auto on_own_disk = [&](const Cluster& cluster) -> std::string {
    counting.training.checkpoints = scratch.path(std::to_string(cluster.rank()));
    if (!ends_early || cluster.rank() != 1) return counting(cluster);
    const ParameterServer<Cpu> never_run{cluster, counting.training, counting.options};
    await_file(scratch, "0");
    static_cast<void>(::raise(SIGKILL));
    return "";
  };
  Tasks both{2, 1, on_own_disk};
  check_message(both.start_all()["worker 0"].finish(),
                {"ConfigError", "different runs", scratch.path("0"), "(worker 0)", scratch.path("1"), "(worker 1)"});

  std::filesystem::remove_all(scratch.path("0"));
  ends_early = true;
  counting.options.liveness_timeout = 3s;
  Tasks lost{2, 1, on_own_disk};
  check_message(lost.start_all()["worker 0"].finish(), {"PeerLost", lost.in_full(1), "its newest checkpoint"});
}

TEST_CASE("slots follow their weights when the tensors change places") {
  const Scratch scratch;
  for (const int epochs : {1, 2}) {
    const auto program = [&](const Cluster& cluster) -> std::string {
      ServerOptions training{.tensors = {{"a", {1}}, {"b", {1}}}, .slots = {"sum"}, .update = count};
      training.checkpoints = scratch.path("saved");
      if (epochs == 2) std::ranges::reverse(training.tensors);
      std::vector<float> a{1};
      std::vector<float> b{10};
      ParameterServer<Cpu>{cluster, training, {.log = ignore_log}}.run([&](Servers& servers) {
        const TensorParts parts = TensorParts{}.whole("a", a).whole("b", b);
        for ([[maybe_unused]] const Batch& batch : servers.batches({.size = 1, .global_batch = 1}, epochs))
          servers.push(parts);
        servers.pull(parts);
      });
      return detail::text(static_cast<int>(a[0]), " ", static_cast<int>(b[0]));
    };
    CHECK(Tasks{1, 1, program}.start_all()["worker 0"].finish() == (epochs == 1 ? "1 10" : "2 20"));
  }
}

TEST_CASE("a job that one worker stops saves, and goes on inside the epoch") {
  const Scratch scratch;
  Counting counting{.before_push = [](Servers& servers) {
    if (servers.position().global_step >= 3) servers.stop();
  }};
  counting.training.checkpoints = scratch.path("saved");
  Tasks job{2, 1, counting};
  job.start_all();
  for (const char* const name : {"worker 0", "worker 1"}) CHECK(job[name].finish() == "stopped");
  counting.before_push = [](Servers& servers) { expect(servers.first_step() > 3 && servers.first_step() < 12); };
  Tasks again{1, 3, counting};
  check_finished(again.start_all(), {"worker 0", "ps 0", "ps 1", "ps 2"});
}

TEST_CASE("a wrong push is refused, and changes nothing") {
  const Counting counting{.before_push = [](Servers& servers) {
    const auto refused = [&](const TensorParts& parts, const char* words) {
      const std::string outcome = outcome_of([&] { return servers.push(parts), "pushed"; });
      if (!outcome.starts_with("ConfigError") || !has(outcome, words)) throw std::runtime_error{outcome};
    };
    const std::vector<float> two(2, 99);
    const std::vector<float> four(4, 99);
    refused(TensorParts{}.rows("seen", std::vector{1}, two).whole("dense", two), "has 300000 floats, but 2 were given");
    refused(TensorParts{}.rows("seen", std::vector{1, 48}, four), "\"seen\" has no row 48");
    refused(TensorParts{}.rows("seen", std::vector{1}, four), "1 row of \"seen\" would have 2 floats, but 4");
    refused(TensorParts{}.whole("sean", two), "no tensor \"sean\"");
    expect(has(outcome_of([&] { return servers.push(two), ""; }), "the model has 300096 floats"));
    expect(has(outcome_of([&] { return servers.pull(TensorParts{}.rows("seen", std::vector{1}, two)), ""; }), "const"));
  }};
  Tasks job{1, 2, counting};
  check_finished(job.start_all(), {"worker 0", "ps 0", "ps 1"});
}

TEST_CASE("an absent ps is named with its address") {
  Tasks job{2, 2, Counting{.options = {.join_timeout = 3s, .log = ignore_log}}};
  job.start("worker 0").start("worker 1").start("ps 0");
  for (const char* const name : {"worker 0", "worker 1", "ps 0"})
    check_message(job[name].finish(), {"Timeout", "no word from " + job.in_full(3), "connection refused"});
}

TEST_CASE("a ps task never takes the failure of the last worker for the end of the job") {
  // The chief's link closes at about the time that its failure is sent, so either may be first.
  for (int round = 0; round < 30; ++round) {
    Tasks job{1, 1, Counting{.before_push = [](Servers&) { throw std::runtime_error{"no file"}; }}};
    check_message(job.start_all()["ps 0"].finish(), {"ReplicaFailed", "no file"});
  }
}

TEST_CASE("an exception, another model, other batches or a standstill end the job everywhere, with the cause") {
  const auto check_all_say = [](const std::function<void(Counting&, const Cluster&)>& spoil, const char* words) {
    Tasks job{2, 1, [&](const Cluster& cluster) {
                Counting counting;
                spoil(counting, cluster);
                return counting(cluster);
              }};
    job.start_all();
    for (const char* const name : {"worker 0", "worker 1", "ps 0"}) {
      const std::string outcome = job[name].finish();
      CHECK_MESSAGE(has(outcome, words), std::string{name}, ": ", outcome);
    }
  };
  check_all_say(
      [](Counting& own, const Cluster&) {
        own.training.update = [](const ParameterUpdate&) { throw std::runtime_error{"no rate"}; };
      },
      "no rate");
  check_all_say(
      [](Counting& own, const Cluster&) { own.before_push = [](Servers&) { throw std::runtime_error{"no file"}; }; },
      "no file");
  check_all_say(
      [](Counting& own, const Cluster& cluster) { own.training.slots.resize(cluster.role() == Role::worker ? 1 : 0); },
      "all tasks need the same tensors");
  check_all_say(
      [](Counting& own, const Cluster& cluster) {
        own.options.progress_timeout = 2s;
        if (cluster.is_chief()) own.training.initialize = [](std::span<float>) { std::this_thread::sleep_for(4s); };
      },
      "has not begun its loop over the batches");

  Tasks job{2, 1, [](const Cluster& cluster) {
              ParameterServer<Cpu>{cluster, Counting{}.training, {.log = ignore_log}}.run([](Servers& servers) {
                for ([[maybe_unused]] const Batch& batch : servers.batches(kData, 1 + servers.rank())) {
                }
              });
              return "ran";
            }};
  check_message(job.start_all()["ps 0"].finish(), {"ConfigError", "the same batches", job.in_full(1)});
  check_message(outcome_of([] { return Counting{}(Cluster{}); }), {"ConfigError", "needs a ps task"});
}

}  // namespace lockstep::test
