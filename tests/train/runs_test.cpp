// Which run a checkpoint is of, which disk it is on, and which ones are kept.
#include <doctest/doctest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <lockstep/core/float16.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <string>
#include <vector>

#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Steps = std::vector<int>;

/// A run whose one weight is its step.
struct StepRun {
  StepRun(CpuReplica& replica, const std::string& folder, const CheckpointOptions& options = {})
      : checkpoints{{replica, TensorList{}.replicated("w", weight)}, folder, options} {}

  /// 0 if there is nothing to restore.
  int restore() {
    const auto saved = checkpoints.restore();
    expect(weight == (saved ? static_cast<int>(saved->step) : 0));
    return weight;
  }

  void save(const Steps& steps) {
    for (const int step : steps) checkpoints.save(weight = step);
  }

  int weight = 0;
  Checkpoints checkpoints;
};

/// A job on the hosts that the letters of `disks` name, which must resume from `from` and then saves `steps`.
Trial on_disks(const Scratch& scratch, const std::string& disks, int from, const Steps& steps = {}) {
  return [&scratch, disks, from, steps](CpuReplica& replica) {
    StepRun run{replica, scratch.path(disks.substr(static_cast<std::size_t>(replica.rank()), 1))};
    expect(run.restore() == from);
    run.save(steps);
  };
}

/// Saves each step up to `last`. From step 4 on, the tensor with the number `victim` has values that are not finite.
void save_while_diverging(CpuReplica& replica, const std::string& folder, int victim, std::uint64_t last) {
  std::vector<float> masked(1000);
  masked[0] = -INFINITY;  // as it always was
  std::vector<fp16> halves(300);
  bf16 brain{};
  std::vector<double> slice(3);
  std::vector<float> moments(5);
  TensorList tensors;
  tensors.replicated("masked", masked).replicated("halves", halves).replicated("brain", brain).own("moments", moments);
  tensors.sliced("slice", slice, Slice::box({3, 2}, {0, replica.rank()}, {3, 1}));
  Checkpoints checkpoints{{replica, tensors}, folder, {.keep_last = 2}};
  for (std::uint64_t step = checkpoints.restore().value_or(Restored{}).step + 1; step <= last; ++step) {
    if (step >= 4 && victim == 0) masked[600 + step] = NAN;
    if (step == 4 && victim == 1) halves[299] = fp16{INFINITY};
    if (step == 4 && victim == 2) brain = bf16{-NAN};
    if (step == 4 && victim == 3 && replica.rank() == 1) slice[2] = -HUGE_VAL;
    if (step == 4 && victim == 4 && replica.rank() == 1) moments[4] = NAN;
    checkpoints.save(step);
  }
}

}  // namespace

TEST_CASE("restore takes the newest sound checkpoint on any worker's disk, and says what it did") {
  const Scratch scratch;
  std::string lines;
  const Options logging{.log = [&lines](LogLevel /*level*/, std::string_view line) { lines += line; }};
  const auto check_says = [&](const Trial& trial, const std::string& words) {
    check_passes(
        Layout::tcp(3),
        [&](CpuReplica& replica) {
          trial(replica);
          expect(has(lines, words) == replica.is_chief());
        },
        logging);
  };
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);

  check_says(on_disks(scratch, "abc", 0, {10, 20}), "no worker has a checkpoint in");
  check_says(
      on_disks(scratch, "bca", 20, {30}),
      detail::text("restored step 20 from \"", scratch.path("a/checkpoint-000002-step-20.safetensors\" on host \""),
                   host.data(), "\" (replica 2)"));
  CHECK(names_in(scratch.path("b")) == Names{"checkpoint-000003-step-30.safetensors"});
  check_says(on_disks(scratch, "acb", 30, {40}), "restored step 30");

  std::filesystem::copy(scratch.path("a"), scratch.path("d"));
  damage_data(scratch.path("a/checkpoint-000004-step-40.safetensors"));
  check_says(on_disks(scratch, "aad", 40), "restored step 40 from \"" + scratch.path("d"));
  check_says(on_disks(scratch, "cab", 30), "does not match its checksum. Going back to step 30");
  check_passes(Layout::tcp(2), on_disks(scratch, "ab", 30, {35}));
  CHECK(steps_in(scratch.path("a")) == Steps{10, 20, 35});
}

TEST_CASE("checkpoints of different runs are an error that lists them, on two disks or on one") {
  const Scratch scratch;
  check_passes(Layout::threads(1), on_disks(scratch, "a", 0, {10}));
  check_passes(Layout::threads(1), on_disks(scratch, "b", 0, {1, 2}));
  check_refused(Layout::tcp(3), on_disks(scratch, "cab", 0),
                {"ConfigError", "different runs", "a/checkpoint-000001-step-10", "(replica 1)", "b/" + kSecondFile,
                 "(replica 2)"});
  std::filesystem::copy(scratch.path("a"), scratch.path("b"));
  check_refused(Layout::threads(2), on_disks(scratch, "bb", 0), {"ConfigError", "different runs", "step-10", "step-2"});
}

TEST_CASE("a live run leaves alone a folder that was replaced, or that another job has gone on in") {
  enum class Change : std::uint8_t { new_run, new_empty_folder, restart_from_earlier };
  for (const Change change : {Change::new_run, Change::new_empty_folder, Change::restart_from_earlier}) {
    const Scratch scratch;
    const std::string folder = scratch.path("a");
    check_passes(Layout::threads(1), [&](CpuReplica& replica) {
      StepRun old{replica, folder};
      old.save({1, 2, 3});
      if (change == Change::restart_from_earlier) {
        std::filesystem::remove(folder + "/" + kSecondFile);
        std::filesystem::remove(folder + "/checkpoint-000003-step-3.safetensors");
      } else {
        std::filesystem::remove_all(folder);
      }
      StepRun next{replica, folder};
      const int from = next.restore();
      if (change != Change::new_empty_folder) next.save({from + 2});
      const Names before = names_in(folder);
      const std::string outcome = outcome_of([&] { return old.save({4}), ""; });
      expect(has(outcome, change == Change::new_empty_folder ? "has been replaced" : "neither saved nor restored"));
      expect(names_in(folder) == before);
      next.save({9});
    });
  }
}

TEST_CASE("a run goes on in a folder that was emptied, replaced by a copy, or opened anew") {
  const Scratch scratch;
  const std::string folder = scratch.path("a");
  check_passes(Layout::threads(1), [&](CpuReplica& replica) {
    StepRun run{replica, folder};
    run.save({1});
    std::filesystem::remove(folder + "/" + kFirstFile);
    run.save({2});
    std::filesystem::rename(folder, scratch.path("b"));
    std::filesystem::copy(scratch.path("b"), folder);
    run.save({3});
    expect(steps_in(folder) == Steps{2, 3});

    const State state{replica, TensorList{}};
    for (const bool restores : {false, true, false}) {
      std::filesystem::remove_all(folder);
      Checkpoints anew{state, folder};
      expect(!restores || !anew.restore());
      anew.save(1);
    }
  });
}

TEST_CASE("resuming with other settings is an error that lists them, unless it is asked for") {
  const Scratch scratch;
  const auto resuming = [&](const CheckpointOptions& options, int from) {
    return [&scratch, options, from](CpuReplica& replica) {
      StepRun run{replica, scratch.folder(), options};
      expect(run.restore() == from);
      run.save({from + 1});
    };
  };
  const Layout two = Layout::threads(2);
  const Setting awkward{"caf\xe9 \"\n", "a\\\xff\t"};
  check_passes(two, resuming({}, 0));
  check_passes(two, resuming({.settings = {{"seed", 1}, {"rate", 0.1}, awkward}}, 1));
  check_passes(two, resuming({.settings = {awkward, {"rate", 0.1}, {"seed", 1U}}}, 2));
  CheckpointOptions other{.settings = {{"seed", 2}, {"batch", 64}, awkward}};
  check_refused(two, resuming(other, 3),
                {"ConfigError", "step-3", R"("seed" is 2 now, but 1 in the checkpoint)",
                 R"("batch" is 64 now, but missing)", R"("rate" is missing now, but 0.1)", "allow_other_settings"});
  other.allow_other_settings = true;
  check_passes(two, resuming(other, 3));
  other.allow_other_settings = false;
  check_passes(two, resuming(other, 4));
  check_refused(
      two, [&](CpuReplica& replica) { StepRun{replica, scratch.folder(), {.settings = {{"seed", replica.rank()}}}}; },
      {"ConfigError", R"("seed" is 0 on replica 0, but 1 on replica 1)"});
}

TEST_CASE("the last checkpoint before values became NaN or infinite is kept, over restarts too") {
  for (const int victim : {0, 1, 2, 3, 4}) {
    CAPTURE(victim);
    const Scratch scratch;
    std::string warnings;
    const auto train_to = [&](std::uint64_t last) {
      return [&, last](CpuReplica& replica) {
        save_while_diverging(replica, scratch.folder(), victim, last);
        expect(has(warnings, "have become NaN or infinite") == replica.is_chief());
        expect(has(warnings, "000003-step-3") == replica.is_chief() && !has(warnings, "step-4"));
      };
    };
    check_passes(Layout::processes(2), train_to(6), noting_warnings(warnings));
    check_passes(Layout::processes(2), train_to(9), noting_warnings(warnings));
    CHECK(steps_in(scratch.folder()) == Steps{3, 8, 9});
  }
}

TEST_CASE("a save of replicas that have drifted is written, removes nothing, and names the tensor and the replica") {
  for (const bool background : {false, true}) {
    const Scratch scratch;
    check_refused(Layout::mixed(),
                  [&](CpuReplica& replica) {
                    std::array<int, 1> half{};
                    int weight = 0;
                    TensorList tensors;
                    tensors.replicated("w", weight).sliced("half", half, Slice::box({2}, {replica.rank() % 2}, {1}));
                    Checkpoints checkpoints{
                        {replica, tensors}, scratch.folder(), {.keep_last = 1, .background = background}};
                    half[0] = replica.rank() % 2;
                    checkpoints.save(1);
                    weight = replica.rank() == 1 ? 6 : 5;
                    half[0] += replica.rank() / 3;
                    checkpoints.save(2);
                  },
                  {"Drift", "were saved", R"("w" differs on replica 1)", R"("half" differs on replica 3)"});
    CHECK(steps_in(scratch.folder()) == Steps{1, 2});
    check_passes(Layout::threads(1), [&](CpuReplica& replica) {
      std::array<int, 2> both{};
      int weight = 0;
      Checkpoints checkpoints{{replica, TensorList{}.replicated("w", weight).replicated("half", both)},
                              scratch.folder()};
      expect(checkpoints.restore() && weight == 5 && both[1] == 1);
    });
  }
}

TEST_CASE("where files cannot be renamed, or removed either, a run saves, falls back and goes on") {
  for (const bool can_remove : {true, false}) {
    const Scratch scratch;
    const auto in_bucket = [&](int from, const Steps& steps) {
      check_passes(Layout::tcp(2), [&](CpuReplica& replica) {
        refuse_renaming();
        if (!can_remove) refuse_system_call(SYS_unlinkat, EPERM);
#ifdef SYS_unlink
        if (!can_remove) refuse_system_call(SYS_unlink, EPERM);
#endif
        on_disks(scratch, "aa", from, steps)(replica);
      });
    };
    in_bucket(0, {1, 2, 3, 4});
    damage_data(scratch.path("a/checkpoint-000004-step-4.safetensors"));
    in_bucket(3, {3, 5});
    in_bucket(5, {});
    CHECK(steps_in(scratch.path("a")) == (can_remove ? Steps{3, 4, 3, 5} : Steps{1, 2, 3, 4, 3, 5}));
    CHECK((names_in(scratch.path("a")).size() == 4) == can_remove);

    for (const std::string& name : names_in(scratch.path("a"))) {
      if (name.starts_with("checkpoint-") && !has(name, "step-4")) damage_data(scratch.path("a/" + name));
    }
    check_refused(Layout::threads(1), on_disks(scratch, "a", 0), {"DataError", "no checkpoint can be restored"});
  }
}

}  // namespace lockstep::test
