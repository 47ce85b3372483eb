// Checkpoints whose tensors several workers write and read.
#include <doctest/doctest.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <lockstep/base/poll.hpp>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/recovery.hpp>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "support/slow_disk.hpp"
#include "train/checkpoint_files.hpp"
#include "train/sample_state.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// A `SampleState` whose checkpoints are in parts. Each step is saved with that seed.
struct PartedRun {
  PartedRun(CpuReplica& own, const std::string& folder, std::size_t rows = 2, std::size_t keep_last = 3,
            bool background = false)
      : replica{&own},
        sample{own, 0, rows},
        checkpoints{
            State{own, sample.list()}, folder, {.keep_last = keep_last, .background = background, .in_parts = true}} {}

  void save(int step) {
    sample = SampleState{*replica, step, sample.rows};
    checkpoints.save(step);
  }

  /// 0 if there is none.
  int restore() {
    const auto step = static_cast<int>(checkpoints.restore().value_or(Restored{}).step);
    const SampleState saved{*replica, step, sample.rows};
    expect(sample.has_tensors_of(saved) && (sample.note == saved.note || !sample.earlier_notes.empty()));
    return step;
  }

  CpuReplica* replica;
  SampleState sample;
  Checkpoints checkpoints;
};

/// The path of the one folder of parts of `step`; empty if there is none.
std::string parts_of(const std::string& folder, int step) {
  Names names = names_in(folder);
  std::erase_if(names, [&](const std::string& name) { return !has(name, detail::text("-step-", step, ".parts-")); });
  expect(names.size() < 2);
  return names.empty() ? "" : folder + "/" + names.front();
}

void save_parted(const Layout& layout, const std::string& folder, int last_step) {
  check_passes(layout, [&](CpuReplica& replica) {
    PartedRun run{replica, folder};
    for (int step = run.restore() + 1; step <= last_step; ++step) run.save(step);
  });
}

void check_parted_step(const Layout& layout, const std::string& folder, int step, std::size_t rows = 2) {
  check_passes(layout, [&](CpuReplica& replica) { expect(PartedRun{replica, folder, rows}.restore() == step); });
}

/// One that keeps one checkpoint, saves in the background, and has step 1 on disk.
std::unique_ptr<PartedRun> run_in_background(CpuReplica& replica, const std::string& folder) {
  auto run = std::make_unique<PartedRun>(replica, folder, 2, 1, true);
  run->save(1);
  run->checkpoints.wait();
  return run;
}

void expect_soon(const std::function<bool()>& holds) { expect(detail::poll_until(std::chrono::seconds{60}, holds)); }

/// The folder has the checkpoint of `step` in three parts, and nothing else.
bool has_only_parts_of(const std::string& folder, int step) {
  return steps_in(folder) == std::vector{step} && names_in(folder).size() == 2 &&
         names_in(parts_of(folder, step)).size() == 4;
}

/// The bytes that this process has passed to `read` or `write` calls and their kin, by the key of /proc/self/io.
std::size_t io_count(const std::string& key) {
  const std::string lines = bytes_in("/proc/self/io");
  return std::stoul(lines.substr(lines.find(key) + key.size()));
}

}  // namespace

TEST_CASE("a checkpoint in parts has a file for each worker and an index, and restores on any layout") {
  constexpr std::size_t kRows = 5;
  const Scratch scratch;
  check_passes(Layout::mixed(), [&](CpuReplica& replica) { PartedRun{replica, scratch.folder(), kRows}.save(1); });
  const std::string parts = parts_of(scratch.folder(), 1);
  CHECK(names_in(scratch.folder()).size() == 2);
  CHECK(names_in(parts) == Names{"model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors",
                                 "model-00003-of-00003.safetensors", "model.safetensors.index.json"});
  for (const Layout& layout : {Layout::threads(2), Layout::processes(2), Layout::mixed()})
    check_parted_step(layout, scratch.folder(), 1, kRows);
  check_passes(Layout::threads(1), [&](CpuReplica& replica) {
    for (const std::string& path : {parts, scratch.path(kFirstFile)}) {
      SampleState sample{replica, 0, kRows};
      load_tensors(State{replica, sample.list()}, path);
      expect(sample.has_tensors_of({replica, 1, kRows}));
    }
  });
}

TEST_CASE("each worker writes and reads only its own part") {
  constexpr std::size_t kColumns = 50'000;
  constexpr std::size_t kBytes = 3 * kColumns * sizeof(std::size_t);  // so a window ends within a row
  const Scratch scratch;
  check_passes(Layout::processes(3), [&](CpuReplica& replica) {
    const Shard own = replica.shard_of(kColumns);
    std::vector<std::size_t> places(3 * own.count);
    for (std::size_t index = 0; index < places.size(); ++index)
      places[index] = (index / own.count * kColumns) + own.offset + (index % own.count);
    std::vector values(3, places);
    TensorList tensors;
    for (std::size_t index = 0; index < 3; ++index)
      tensors.sliced(detail::text(index), values[index], Slice::box({3, kColumns}, {0, own.offset}, {3, own.count}));
    Checkpoints checkpoints{State{replica, tensors}, scratch.folder(), {.in_parts = true}};
    const std::size_t written = io_count("wchar:");
    checkpoints.save(1);
    expect((io_count("wchar:") - written) / kBytes == 1);

    for (auto& tensor : values) std::ranges::fill(tensor, 0U);
    const std::size_t read = io_count("rchar:");
    expect(checkpoints.restore() && (io_count("rchar:") - read) / kBytes == 2);  // to verify it, and to restore
    expect(values == std::vector(3, places));
  });
}

TEST_CASE("workers that do not share the chief's folder send it their tensors, and nothing stays in theirs") {
  for (const int sharing : {1, 2})
    for (const bool background : {false, true}) {
      const Scratch shared;
      const Scratch other;
      check_passes(Layout::tcp(3), [&](CpuReplica& replica) {
        PartedRun{replica, replica.rank() < sharing ? shared.folder() : other.folder(), 2, 3, background}.save(1);
      });
      CHECK(names_in(other.folder()).empty());
      if (sharing == 1) CHECK(names_in(shared.folder()) == Names{kFirstFile});
      if (sharing == 2) CHECK(names_in(parts_of(shared.folder(), 1)).size() == 3);
      check_passes(Layout::tcp(3), [&](CpuReplica& replica) {
        expect(PartedRun{replica, replica.is_chief() ? other.folder() : shared.folder()}.restore() == 1);
      });
    }
}

TEST_CASE("a part that is damaged, missing or another checkpoint's falls back, unless a worker has a sound copy") {
  const Scratch scratch;
  const Scratch copy;
  const Layout layout = Layout::processes(2);
  save_parted(layout, scratch.folder(), 2);
  std::filesystem::copy(scratch.folder(), copy.folder(), std::filesystem::copy_options::recursive);
  const std::string name = "/model-00002-of-00002.safetensors";
  const std::string part = parts_of(scratch.folder(), 2) + name;
  damage_data(part);
  check_parted_step(layout, scratch.folder(), 1);
  for (const int with_copy : {0, 1}) {
    check_passes(layout, [&](CpuReplica& replica) {
      expect(PartedRun{replica, replica.rank() == with_copy ? copy.folder() : scratch.folder()}.restore() == 2);
    });
  }
  std::filesystem::remove(part);
  check_parted_step(layout, scratch.folder(), 1);
  std::filesystem::copy(parts_of(scratch.folder(), 1) + name, part);
  check_parted_step(layout, scratch.folder(), 1);

  // One that cannot be opened may be sound, so it is no reason to go back.
  std::filesystem::remove(part);
  std::filesystem::create_symlink(part, part);
  check_refused(layout, [&](CpuReplica& replica) { PartedRun{replica, scratch.folder()}.restore(); },
                {"DataError", name});
}

TEST_CASE("old parts are removed with their checkpoint, but not a user's files or the parts of one that was moved") {
  const Scratch scratch;
  const Layout layout = Layout::processes(2);
  save_parted(layout, scratch.folder(), 3);
  const std::string with_config = parts_of(scratch.folder(), 1);
  std::ofstream{with_config + "/config.json"} << "{}";
  const Scratch aside;
  std::filesystem::rename(scratch.path(kSecondFile), aside.path(kSecondFile));
  save_parted(layout, scratch.folder(), 6);
  CHECK(steps_in(scratch.folder()) == std::vector{4, 5, 6});
  CHECK(names_in(with_config) == Names{"config.json"});
  CHECK(names_in(parts_of(scratch.folder(), 2)).size() == 3);
  CHECK(names_in(scratch.folder()).size() == 8);
}

TEST_CASE("a writer's failure is an error on all, leaves nothing behind, and the job saves again later") {
  const Scratch scratch;
  check_passes(Layout::processes(3), [&](CpuReplica& replica) {
    PartedRun run{replica, scratch.folder(), 2, 1};
    run.save(1);
    rlimit before{};
    ::getrlimit(RLIMIT_FSIZE, &before);
    const rlimit small{replica.rank() == 1 ? 20 : before.rlim_cur, before.rlim_max};
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    ::setrlimit(RLIMIT_FSIZE, &small);
    const std::string outcome = outcome_of([&] { return run.save(2), ""; });
    ::setrlimit(RLIMIT_FSIZE, &before);
    expect(outcome.starts_with("DataError") && has(outcome, "replica 1") && has(outcome, "model-00002-of-00003"));
    expect(run.restore() == 1 && names_in(scratch.folder()).size() == 2);
    replica.barrier();
    run.save(2);
    expect(run.restore() == 2 && names_in(scratch.folder()).size() == 2);
  });
}

TEST_CASE("a kill inside a save in parts loses no checkpoint, and the next save removes what it left") {
  struct Kill {
    int rank;
    std::uint32_t call;
    bool can_rename;
    int survivor;  ///< The step that is restored.
    bool background = false;
  };
  // Each writer at its first byte, the chief once all parts are whole, and when the checkpoint before is half removed.
  std::vector<Kill> kills{{0, SYS_write, true, 1},  {0, SYS_write, false, 1},   {1, SYS_write, true, 1},
                          {1, SYS_write, false, 1}, {0, SYS_renameat, true, 1}, {0, SYS_renameat, true, 1, true}};
#ifdef SYS_rmdir
  kills.insert(kills.end(), {{0, SYS_rmdir, true, 2}, {0, SYS_rmdir, false, 2}, {0, SYS_rmdir, false, 2, true}});
#endif
  // The chief while its own part is being synced, and the other's receipt is there.
  kills.push_back({0, SYS_fsync, false, 1, true});
  for (const Kill& kill : kills) {
    CAPTURE(&kill - kills.data());
    const Scratch scratch;
    const auto doomed = [&](CpuReplica& replica) {
      if (!kill.can_rename) refuse_renaming();
      PartedRun run{replica, scratch.folder(), 2, 1, kill.background};
      run.save(1);
      run.checkpoints.wait();
      std::optional<SlowDisk> disk;
      if (replica.rank() == kill.rank) kill.call == SYS_fsync ? void(disk.emplace()) : forbid_system_call(kill.call);
      run.save(2);
      if (disk) {
        expect_soon([&] { return names_in(parts_of(scratch.folder(), 2)).size() == 4; });
        static_cast<void>(::raise(SIGKILL));
      }
      return std::string{"saved"};
    };
    CHECK(has(Job{Layout::processes(2), doomed}.finish().at(static_cast<std::size_t>(kill.rank)), "[signal "));
    if (kill.rank == 0) CHECK(names_in(scratch.folder()).size() > 2);
    std::string warnings;
    const auto next = [&](CpuReplica& replica) {
      if (!kill.can_rename) refuse_renaming();
      PartedRun run{replica, scratch.folder(), 2, 1};
      expect(run.restore() == kill.survivor);
      run.save(3);
      expect(warnings.empty());
    };
    check_passes(Layout::processes(2), next, noting_warnings(warnings));
    CHECK(names_in(scratch.folder()).size() == 2);
    CHECK(names_in(parts_of(scratch.folder(), 3)).size() == 3);
  }
}

TEST_CASE("parts in the background become a checkpoint once the slowest is synced, with no further call") {
  for (const bool can_rename : {true, false}) {
    CAPTURE(can_rename);
    const Scratch scratch;
    check_passes(Layout::mixed(), [&](CpuReplica& replica) {
      if (!can_rename) refuse_renaming();
      const auto run = run_in_background(replica, scratch.folder());
      std::optional<SlowDisk> disk;
      if (replica.rank() == 2) disk.emplace();
      run->save(2);
      run->sample = SampleState{replica, 9};
      if (disk) {
        disk->await_call();
        expect_soon([&] { return names_in(parts_of(scratch.folder(), 2)).size() == 6; });  // with two receipts
        std::this_thread::sleep_for(std::chrono::milliseconds{50});
        expect(bytes_in(scratch.path(kSecondFile)).empty() && names_in(parts_of(scratch.folder(), 1)).size() == 4);
        disk->release();
      }
      expect_soon([&] { return names_in(scratch.folder()).size() == 2; });
      expect(has_only_parts_of(scratch.folder(), 2) && run->restore() == 2);
    });
  }
}

TEST_CASE("the last save in the background outlasts its objects, even if the job fails while a part is written") {
  for (const bool fails : {false, true}) {
    CAPTURE(fails);
    const Scratch scratch;
    const Body body = [&](CpuReplica& replica) {
      auto run = run_in_background(replica, scratch.folder());
      std::optional<SlowDisk> disk;
      if (replica.rank() == 1) disk.emplace();
      run->save(2);
      replica.barrier();
      if (fails && replica.rank() == 2) throw std::runtime_error{"the trainer's fault"};
      const std::string outcome = outcome_of([&] { return replica.barrier(), "done"; });
      if (disk) {
        std::this_thread::sleep_for(std::chrono::milliseconds{100});  // the chief is in its destructor by then
        disk->release();
      }
      run.reset();
      return outcome;
    };
    for (const std::string& outcome : Job{Layout::processes(3), body}.finish())
      CHECK(has(outcome, fails ? "the trainer's fault" : "done"));
    CHECK(has_only_parts_of(scratch.folder(), 2));
    check_parted_step(Layout::threads(2), scratch.folder(), 2);
  }
}

TEST_CASE("a writer's failure in the background is named on all by the next call, and harms no earlier checkpoint") {
  for (const std::string next : {"wait", "save", "nothing", "wait on a dead disk"}) {
    CAPTURE(next);
    const Scratch scratch;
    const int survivor = next == "save" ? 3 : 1;
    const auto trial = [&](CpuReplica& replica) {
      auto run = run_in_background(replica, scratch.folder());
      std::optional<SlowDisk> disk;
      if (replica.rank() == 2) disk.emplace();
#ifdef SYS_unlink
      if (disk && has(next, "dead")) refuse_system_call(SYS_unlink, EIO);  // so it cannot tell the chief
#endif
      run->save(2);
      if (disk) disk->release(EIO);
      if (next == "nothing") return run.reset();
      if (disk && next == "save") {
        expect_soon([&] { return parts_of(scratch.folder(), 2).empty(); });
        disk->release();
      }
      const std::string outcome =
          outcome_of([&] { return next == "save" ? run->save(3) : run->checkpoints.wait(), ""; });
      expect(outcome.starts_with("DataError: lockstep: replica 2: cannot write") &&
             has(outcome, "model-00003-of-00003.safetensors\": Input/output error"));
      expect(run->restore() == survivor);
    };
    check_passes(Layout::processes(3), trial, {.log = ignore_log});
    CHECK(has_only_parts_of(scratch.folder(), survivor));
  }
}

TEST_CASE("the chief waits for a stuck writer only up to the progress limit, and names it") {
  const Scratch scratch;
  std::string warnings;
  const auto trial = [&](CpuReplica& replica) {
    auto run = run_in_background(replica, scratch.folder());
    std::optional<SlowDisk> disk;
    if (replica.rank() == 1) disk.emplace();
    run->save(2);
    if (replica.is_chief()) {
      expect_soon([&] { return names_in(parts_of(scratch.folder(), 2)).size() == 6; });
      const ProgressLimit limit{replica, std::chrono::milliseconds{100}};
      run.reset();
      expect(has(warnings, "was not saved: no part has come from replica 1."));
      return;
    }
    expect_soon([&] { return parts_of(scratch.folder(), 2).empty(); });
    if (disk) disk->release();
    run.reset();
    expect(warnings.empty());
  };
  check_passes(Layout::processes(3), trial, noting_warnings(warnings));
  CHECK(has_only_parts_of(scratch.folder(), 1));
}

TEST_CASE("an elastic job that loses a writer in the background goes on, and saves in parts when it is pre-empted") {
  const Scratch scratch;
  const Body body = [&](CpuReplica& replica) {
    std::vector<int> first(100);
    std::vector<int> second(100);
    Recovery recovery{replica,
                      TensorList{}.replicated("first", first).replicated("second", second),
                      {.folder = scratch.folder(),
                       .save_every = 2,
                       .commit_every = 1,
                       .checkpoints = {.background = true, .in_parts = true}}};
    expect(!recovery.has_resumed() || second.back() == 2);
    std::optional<SlowDisk> disk;
    if (replica.size() == 3 && replica.rank() == 1) disk.emplace();
    for (auto step = static_cast<int>(recovery.start().step) + 1;; ++step) {
      first.back() = second.back() = step;
      if (step == 4 && replica.rank() == 1) static_cast<void>(::raise(SIGTERM));
      if (recovery.stops_after(step)) return detail::text("stopped at ", steps_in(scratch.folder()).at(0));
      replica.barrier();
      if (disk && step == 2) static_cast<void>(::raise(SIGKILL));
    }
  };
  Job job{3, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            return run_elastic(addresses, rank, true, {1, 256}, {.log = ignore_log}, body);
          }};
  for (const std::size_t rank : {0U, 2U}) CHECK(has(job.worker(rank).finish(), "stopped at 4"));
  CHECK(names_in(scratch.folder()).size() == 2);
  CHECK(names_in(parts_of(scratch.folder(), 4)).size() == 3);
}

TEST_CASE("replicas that have drifted save one file at once, though their saves are in parts in the background") {
  const Scratch scratch;
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    const auto run = run_in_background(replica, scratch.folder());
    run->sample.scalar = replica.rank();
    expect(outcome_of([&] { return run->checkpoints.save(2), ""; }).starts_with("Drift"));
    expect(steps_in(scratch.folder()) == std::vector{1, 2} && parts_of(scratch.folder(), 2).empty());
  });
}

}  // namespace lockstep::test
