// The evaluator, and a ps that is not needed, under each multi-worker strategy.
#include <doctest/doctest.h>

#include <chrono>
#include <csignal>
#include <lockstep/roles/evaluator.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/train/commits.hpp>
#include <string>
#include <thread>
#include <vector>

#include "roles/tasks.hpp"
#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Says "STEP=WEIGHT" for each checkpoint, and leaves a file of that step's name.
std::string follow(const Cluster& cluster, const Scratch& scratch, const Options& options = {.log = ignore_log}) {
  Evaluator evaluator{cluster, scratch.path("saved"), options};
  OneDevice<Cpu> alone{{.log = ignore_log}};
  std::vector<float> weight(1);
  const State state{alone.replica(), TensorList{}.replicated("w", weight)};
  Process::say("watching");
  while (const auto saved = evaluator.next(state)) {
    Process::say(detail::text(saved->step, "=", static_cast<int>(weight[0])));
    scratch.write(detail::text(saved->step), "");
  }
  return "ended";
}

/// Long enough for several of the evaluator's calls, since the job does not wait for it.
void await_evaluation(const Scratch& scratch, std::uint64_t step) {
  await_file(scratch, detail::text(step));
  std::this_thread::sleep_for(1s);
}

/// Three steps, with a checkpoint after each. With `chief_dies`, it does before the second.
std::string save_thrice(CpuReplica& replica, const Scratch& scratch, bool chief_dies) {
  std::vector<float> weight(1);
  std::vector<float> other(5);
  const State state{replica, TensorList{}.replicated("w", weight).replicated("other", other)};
  Checkpoints checkpoints{state, scratch.path("saved")};
  Commits commits{state};
  for (std::uint64_t step = commits.resume().value_or(Restored{}).step + 1; step <= 3; ++step) {
    weight[0] += 10;
    checkpoints.save(step);
    commits.commit(step);
    if (step == 1) await_evaluation(scratch, 1);
    if (step == 1 && chief_dies && replica.is_chief()) static_cast<void>(::raise(SIGKILL));
  }
  return "trained";
}

Tasks::Program mirrored_job(const Scratch& scratch, bool is_elastic, bool chief_dies) {
  return [&scratch, is_elastic, chief_dies](const Cluster& cluster) {
    if (cluster.role() == Role::evaluator) return follow(cluster, scratch);
    Options options{.log = ignore_log};
    if (cluster.role() != Role::worker)
      options.log = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
    return run_in(cluster, is_elastic, options,
                  [&](CpuReplica& replica) { return save_thrice(replica, scratch, chief_dies); });
  };
}

void start_evaluator_first(Tasks& job) {
  REQUIRE(job.start("evaluator 0")["evaluator 0"].next_line() == "watching");
  job.start_all();
}

}  // namespace

TEST_CASE("under the mirrored strategies the evaluator sees each checkpoint and ends, and a ps is not needed") {
  for (const bool is_elastic : {false, true}) {
    for (const std::size_t workers : {1U, 3U}) {
      const Scratch scratch;
      Tasks job{workers, 1, mirrored_job(scratch, is_elastic, is_elastic && workers == 3)};
      start_evaluator_first(job);
      CHECK(job["evaluator 0"].finish() == "1=10\n2=20\n3=30\nended");
      CHECK(job[detail::text("worker ", workers - 1)].finish() == "trained\n");
      check_message(job["ps 0"].finish(), {"lockstep: ", "ps 0 is not needed"});
    }
  }
}

TEST_CASE("the evaluator follows a parameter-server job") {
  const Scratch scratch;
  Tasks job{2, 2, [&](const Cluster& cluster) -> std::string {
              if (cluster.role() == Role::evaluator) return follow(cluster, scratch);
              const ServerOptions training{
                  .tensors = {{"w", {1}}},
                  .update = [](const ParameterUpdate& part) { part.weights[0] += part.gradients[0]; },
                  .checkpoints = scratch.path("saved")};
              ParameterServer<Cpu>{cluster, training, {.log = ignore_log}}.run([&](auto& servers) {
                for (const Batch& batch : servers.batches({.size = 4, .global_batch = 2}, 3)) {
                  if (servers.position().epoch == 1 && batch.step == 0) await_evaluation(scratch, 2);
                  servers.push(std::vector{5.0F});
                }
              });
              return "ran";
            }};
  start_evaluator_first(job);
  CHECK(job["evaluator 0"].finish() == "2=10\n4=20\n6=30\nended");
  for (const char* const name : {"worker 0", "worker 1", "ps 0", "ps 1"}) CHECK(job[name].finish() == "ran");
}

TEST_CASE("a job that ends at once waits for its listed evaluator, which hears of an exception outside the run too") {
  for (const bool throws : {false, true}) {
    const Scratch scratch;
    const Ports ports{2};
    const auto task = [&](const char* type) {
      return Cluster::from_tf_config(detail::text(R"({"cluster": {"chief": [")", ports.addresses()[0],
                                                  R"("], "evaluator": [")", ports.addresses()[1],
                                                  R"("]}, "task": {"index": 0, "type": ")", type, R"("}})"));
    };
    Process evaluator{[&] { return follow(task("evaluator"), scratch); }};
    REQUIRE(evaluator.next_line() == "watching");
    const Process chief{[&] {
      const MultiWorkerMirrored<Cpu> strategy{task("chief"), {.log = ignore_log}};
      expect(!throws);
      return "made";
    }};
    check_message(evaluator.finish(), {throws ? "ReplicaFailed: lockstep: an exception has ended" : "ended"});
  }
}

TEST_CASE("the evaluator takes the checkpoint that replaces a damaged one") {
  const Scratch scratch;
  const auto save = [&](std::uint64_t step) {
    return [&scratch, step](CpuReplica& replica) {
      std::vector<float> weight{5};
      Checkpoints checkpoints{{replica, TensorList{}.replicated("w", weight)}, scratch.path("saved")};
      static_cast<void>(checkpoints.restore());
      checkpoints.save(step);
    };
  };
  check_passes(Layout::threads(1), save(1));
  scratch.write("saved/checkpoint-000002-step-2.safetensors", "cut");
  Tasks job{1, 0, [&](const Cluster& cluster) {
              return follow(cluster, scratch, {.log = [](LogLevel, std::string_view line) {
                              if (has(line, "passes over")) Process::say("passed");
                            }});
            }};
  Process& evaluator = job.start("evaluator 0")["evaluator 0"];
  REQUIRE(evaluator.next_line() == "watching");
  REQUIRE(evaluator.next_line() == "passed");
  check_passes(Layout::threads(1), save(2));
  CHECK(evaluator.next_line() == "2=5");
}

TEST_CASE("the evaluator names a chief that is lost or never there, and passes over a damaged checkpoint") {
  const Scratch scratch;
  Tasks job{2, 0, mirrored_job(scratch, false, true)};
  start_evaluator_first(job);
  check_message(job["evaluator 0"].finish(), {"1=10\nPeerLost", job.in_full(0) + " is lost"});

  scratch.write("saved/checkpoint-000002-step-2.safetensors", "cut");
  Tasks late{2, 0, [&](const Cluster& cluster) {
               const auto say = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
               return follow(cluster, scratch, {.join_timeout = 1s, .log = say});
             }};
  check_message(
      late.start("evaluator 0")["evaluator 0"].finish(),
      {"lockstep: Evaluator", "passes over", "it is cut short", "Timeout", late.in_full(0), "connection refused"});
  check_message(late.start("worker 0")["worker 0"].finish(), {"ConfigError", "is not one"});
}

}  // namespace lockstep::test
