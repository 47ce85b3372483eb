#include <doctest/doctest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/checkpoint/store.hpp>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/sample_state.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// A sample of this step has a large note.
constexpr int kHugeStep = 99;

/// The sample of seed `step`.
void save_sample(CpuReplica& replica, const std::string& folder, int step, const CheckpointOptions& options = {},
                 std::size_t rows = 2) {
  SampleState sample{replica, step, rows};
  Checkpoints checkpoints{State{replica, sample.list()}, folder, options};
  if (checkpoints.restore()) {
    const SampleState next{replica, step, rows};
    sample = next;  // a copy, which leaves the memory in place
  }
  if (step == kHugeStep) sample.note.resize(1'000'000);
  checkpoints.save(step, kSamplePosition);
  std::ranges::fill(sample.weights, 0.0F);  // the trainer goes on
  std::ranges::fill(sample.columns, 0.0F);
  checkpoints.wait();
}

SampleState restore_sample(CpuReplica& replica, const std::string& folder, int step, std::size_t rows = 2) {
  SampleState sample{replica, 0, rows};
  const auto saved = Checkpoints{State{replica, sample.list()}, folder}.restore();
  expect(saved && saved->step == static_cast<std::uint64_t>(step) && saved->position == kSamplePosition);
  expect(sample.has_tensors_of({replica, step, rows}));
  return sample;
}

void save_two_steps(const std::string& folder) {
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    save_sample(replica, folder, 1);
    save_sample(replica, folder, 2);
  });
}

}  // namespace

TEST_CASE("a checkpoint restores on any number of replicas, and only the chief needs its folder") {
  constexpr std::size_t kRows = 45'001;  // so that slices cross a window's edge
  for (const bool background : {false, true}) {
    const Scratch scratch;
    const auto folder_for = [&](CpuReplica& replica) {
      return replica.is_chief() ? scratch.path("a/b/") : "/proc/none";
    };
    check_passes(Layout::mixed(), [&](CpuReplica& replica) {
      save_sample(replica, folder_for(replica), 3, {.background = background}, kRows);
      const SampleState restored = restore_sample(replica, folder_for(replica), 3, kRows);
      const SampleState expected{replica, 3};
      expect(restored.generator == expected.generator && restored.note == expected.note &&
             restored.earlier_notes.empty());
    });
    for (const Layout& layout :
         background ? std::vector{Layout::threads(9)} : std::vector{Layout{"single", {{1}}}, Layout::tcp(3)}) {
      check_passes(layout, [&](CpuReplica& replica) {
        const SampleState restored = restore_sample(replica, folder_for(replica), 3, kRows);
        expect(restored.earlier_notes == Names{"", "xxx", "xxxxxx", "xxxxxxxxx"});
        expect(restored.earlier_generators.at(2) == std::string{"\x2e\x01\0\0\0\0\0\0", 8});
      });
    }
    CHECK(names_in(scratch.path("a/b")) == Names{"checkpoint-000001-step-3.safetensors"});
  }
}

TEST_CASE("a slice that several replicas hold is saved once") {
  const Scratch scratch;
  check_passes(Layout::threads(4), [&](CpuReplica& replica) {
    std::vector<int> half{replica.rank() % 2 == 0 ? 7 : -9};
    const State state{replica, TensorList{}.sliced("t", half, Slice::box({2}, {replica.rank() % 2}, {1}))};
    Checkpoints{state, scratch.folder()}.save(0);
    std::vector<int> whole(2);
    expect(Checkpoints{State{replica, TensorList{}.replicated("t", whole)}, scratch.folder()}.restore().has_value());
    expect(whole == std::vector{7, -9});
  });
}

TEST_CASE("the kept checkpoint of each format version opens, and today's is written as it was") {
  for (const std::string version : {"1", "2"}) {
    check_passes(Layout::threads(3), [&](CpuReplica& replica) {
      const SampleState restored = restore_sample(replica, LOCKSTEP_TEST_DATA "/checkpoint-v" + version, 1);
      expect(restored.generator == 100U + static_cast<unsigned>(replica.rank()) &&
             restored.note == SampleState(replica, 1).note);
    });
  }
  const Scratch scratch;
  const std::string kept = LOCKSTEP_TEST_DATA "/checkpoint-v2/" + kFirstFile;
  std::filesystem::copy(kept, scratch.folder());
  check_passes(Layout::threads(3), [&](CpuReplica& replica) { save_sample(replica, scratch.folder(), 1); });
  CHECK(bytes_in(scratch.path("checkpoint-000002-step-1.safetensors")) == bytes_in(kept));
  CHECK(detail::TensorFile{kept}.read_header().metadata.at("format") == "pt");
}

TEST_CASE("a run goes on from version 1, whose files are then removed in their turn") {
  const Scratch scratch;
  std::filesystem::copy(LOCKSTEP_TEST_DATA "/checkpoint-v1", scratch.path("a"));
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    const auto folder = [&](int holder) { return scratch.path(replica.rank() == holder ? "a" : "b"); };
    save_sample(replica, folder(1), 2);
    save_sample(replica, folder(0), 3, {.keep_last = 2});
    expect(steps_in(scratch.path("a")) == std::vector{1, 3});
    save_sample(replica, folder(0), 4, {.keep_last = 2});
    restore_sample(replica, folder(1), 4);
  });
  CHECK(steps_in(scratch.path("a")) == std::vector{3, 4});
}

TEST_CASE("saved on 4 replicas and resumed on 1, 2 and 3, an epoch has every example once") {
  const Scratch scratch;
  const auto train = [&](CpuReplica& replica) {
    std::vector<int> seen(103);
    Checkpoints checkpoints{
        State{replica, TensorList{}.replicated("seen", seen)}, scratch.folder(), {.background = true}};
    auto data = distribute(replica, std::views::iota(0U, 103U), {.global_batch = 10, .shuffle_seed = 5, .prefetch = 2});
    const auto saved = checkpoints.restore();
    expect(saved.has_value() == (replica.size() != 4));
    if (saved) data.restore(saved->position);
    for (const auto& batch : data) {
      for (const unsigned example : replica.all_gather(batch.examples)) ++seen[example];
      if (!saved && data.position().step == 4) checkpoints.save(4, data.position());
    }
    expect(seen == std::vector(103, 1));
  };
  for (const std::size_t workers : {4U, 1U, 2U, 3U}) check_passes(Layout::processes(workers), train);
}

TEST_CASE("the last N and every Kth are kept, over restarts too, and no other file is touched") {
  const Scratch scratch;
  for (const char* name :
       {"checkpoint-1-step-1.safetensors", "checkpoint-", "notes.partial", ".checkpoint-9-9.partial"}) {
    scratch.write(name, "");
  }
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    for (int save = 1; save <= 8; ++save) {
      save_sample(replica, scratch.folder(), save * 7, {.keep_last = 2, .keep_every = 3, .background = save % 2 == 0});
    }
  });
  CHECK(names_in(scratch.folder()) ==
        Names{"checkpoint-", "checkpoint-000003-step-21.safetensors", "checkpoint-000006-step-42.safetensors",
              "checkpoint-000007-step-49.safetensors", "checkpoint-000008-step-56.safetensors",
              "checkpoint-1-step-1.safetensors", "notes.partial"});
  check_refused(Layout::threads(2), [&](CpuReplica& replica) { save_sample(replica, scratch.folder(), 55); },
                {"ConfigError", "cannot save step 55", "step-56", "later step"});
}

TEST_CASE("a changed bit or a cut anywhere in the newest checkpoint falls back to the one before") {
  const Scratch scratch;
  save_two_steps(scratch.folder());
  const std::string sound = bytes_in(scratch.path(kSecondFile));
  Names faults;
  const detail::CheckpointFolder folder{scratch.folder()};
  const auto step_with = [&](const std::string& bytes) {
    std::filesystem::remove(scratch.path(kSecondFile));  // ext4 would flush a file that is truncated
    scratch.write(kSecondFile, bytes);
    detail::LocalSearch search{folder};
    while (!search.findings().is_verified) search.verify();
    faults = search.findings().faults;
    return search.metadata().step;
  };
  const std::size_t data_start = 8 + detail::load_little_endian<std::uint64_t>(std::as_bytes(std::span{sound}).data());
  for (std::size_t at = 0; at < sound.size(); at += at < 8 || at >= data_start ? 1 : 5) {
    CAPTURE(at);
    std::string changed = sound;
    changed[at] = static_cast<char>(changed[at] ^ (1 << (at % 8)));
    CHECK(step_with(changed) == 1);
    CHECK(has(faults.at(0), kSecondFile + "\" is damaged"));
    if (at % 7 == 0) CHECK(step_with(sound.substr(0, at)) == 1);
  }
  CHECK(step_with(sound + " ") == 1);
  CHECK(step_with(sound) == 2);
  CHECK(faults.empty());
}

TEST_CASE("a damaged checkpoint is set aside by the next save, and with no sound one restoring fails") {
  const Scratch scratch;
  save_two_steps(scratch.folder());
  scratch.write(kSecondFile, "");
  std::string warnings;
  check_passes(
      Layout::processes(2),
      [&](CpuReplica& replica) {
        SampleState sample{replica, 0};
        Checkpoints checkpoints{State{replica, sample.list()}, scratch.folder(), {.keep_last = 1}};
        expect(checkpoints.restore().value().step == 1 && sample.has_tensors_of({replica, 1}));
        expect(has(warnings, "is damaged: it is cut short") == replica.is_chief());
        expect(has(warnings, "Going back to step 1") == replica.is_chief());
        checkpoints.save(2);
      },
      noting_warnings(warnings));
  CHECK(names_in(scratch.folder()) == Names{kSecondFile, kSecondFile + ".damaged"});
  scratch.write(kSecondFile, "not this either");
  check_refused(Layout::tcp(2), [&](CpuReplica& replica) { restore_sample(replica, scratch.folder(), 2); },
                {"DataError", "no checkpoint can be restored", kSecondFile});
}

TEST_CASE("a checkpoint of another state or a later release is an error, and not a reason to fall back") {
  const Scratch scratch;
  save_two_steps(scratch.folder());
  check_refused(
      Layout::processes(2),
      [&](CpuReplica& replica) {
        std::vector<float> six(6);
        TensorList tensors;
        tensors.replicated("weights", six, {3, 2}).replicated("flags", std::span{six}.first(3)).replicated("bias", six);
        static_cast<void>(Checkpoints{State{replica, tensors}, scratch.folder()}.restore());
      },
      {"DataError", kSecondFile, R"("weights" is F32[3, 2] in the state, but F32[2, 3] in the file)",
       R"("flags" is F32[3] in the state, but BOOL[3])", R"("bias" is F32[6] in the state, but missing)",
       R"("note" is missing in the state, but own bytes in the file)"});
  check_refused(Layout::threads(3),
                [&](CpuReplica& replica) {
                  SampleState sample{replica, 0};
                  static_cast<void>(Checkpoints{State{replica, sample.list(false)}, scratch.folder()}.restore());
                },
                {"ConfigError", "saved by 2 replicas", R"("generator")", "this job has 3", "ResizeHook"});
  check_refused(
      Layout::threads(2),
      [&](CpuReplica& replica) {
        std::vector<char> bytes(replica.is_chief() ? 3 : 4);
        Checkpoints{State{replica, TensorList{}.own("b", bytes)}, scratch.path("own")}.save(0);
        bytes.resize(3);
        static_cast<void>(Checkpoints{State{replica, TensorList{}.own("b", bytes)}, scratch.path("own")}.restore());
      },
      {"DataError", "replica 1", R"("b" has 3 bytes in the state, but 4)"});

  detail::SafetensorsHeader later{.tensors = {}, .metadata = {{detail::kVersionKey, "3"}}};
  later.metadata[detail::kHeaderChecksumKey] = detail::header_checksum(later);
  scratch.write(kSecondFile, detail::encode_header(later));
  check_refused(Layout::threads(2), [&](CpuReplica& replica) { restore_sample(replica, scratch.folder(), 1); },
                {"ConfigError", R"(format version "3")", "later release"});
}

TEST_CASE("folders, options and steps that cannot be meant are refused on all replicas") {
  const Scratch scratch;
  const std::string file = scratch.write("file", "");
  for (const std::string& folder : {file, file + "/below", std::string{}}) {
    check_refused(Layout::threads(2), [&](CpuReplica& replica) { save_sample(replica, folder, 1); },
                  {"DataError", "cannot make the folder"});
  }
  check_refused(Layout::threads(2), [&](CpuReplica& replica) { save_sample(replica, "gs://bucket/run", 1); },
                {"DataError", "URL"});
  check_refused(Layout::threads(2),
                [&](CpuReplica& replica) { save_sample(replica, scratch.folder(), 1, {.keep_last = 0}); },
                {"ConfigError", "keep_last is 0"});
  check_refused(Layout::threads(2),
                [&](CpuReplica& replica) { save_sample(replica, scratch.folder(), replica.rank()); },
                {"ConfigError", R"("step" is 0 on replica 0, but 1 on replica 1)"});
  CHECK(names_in(scratch.folder()) == Names{"file"});
}

TEST_CASE("a full disk is an error on every replica, harms no earlier checkpoint, and the job saves again later") {
  const Scratch scratch;
  const auto fill_disk = [&] {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        ::mount("tmpfs", scratch.folder().c_str(), "tmpfs", 0, "size=1m") != 0) {
      return std::string{"refused"};
    }
    return joined(outcomes(Layout::tcp(2), [&](CpuReplica& replica) {
      save_sample(replica, scratch.folder(), 1);
      for (const bool background : {false, true}) {
        const std::string outcome = outcome_of([&] {
          return save_sample(replica, scratch.folder(), kHugeStep, {.keep_last = 1, .background = background}), "";
        });
        expect(outcome.starts_with("DataError") && has(outcome, "step-99.safetensors\": No space left"));
        expect(names_in(scratch.folder()) == Names{kFirstFile});
        restore_sample(replica, scratch.folder(), 1);
      }
      save_sample(replica, scratch.folder(), 2);
    }));
  };
  const std::string outcome = Process{fill_disk}.finish();
  if (outcome == "refused") {
    std::puts("SKIPPED: a full disk, since this user may not mount one");
  } else {
    check_all(lines_of(outcome), 2, "ok");
  }
}

TEST_CASE("a run that has not restored, and a second job, cannot push another's checkpoints out") {
  const Scratch scratch;
  save_two_steps(scratch.folder());
  for (const bool restores : {false, true}) {
    check_refused(Layout::threads(2),
                  [&](CpuReplica& replica) {
                    SampleState sample{replica, 0};
                    Checkpoints checkpoints{State{replica, sample.list()}, scratch.folder(), {.keep_last = 1}};
                    if (restores && checkpoints.restore()) save_sample(replica, scratch.folder(), 3);
                    checkpoints.save(50);
                  },
                  {"ConfigError", restores ? "step-3" : "step-2", "neither saved nor restored"});
  }
  CHECK(names_in(scratch.folder()).size() == 3);
}

TEST_CASE("a chief that was frozen before or inside a save cannot replace a later group's checkpoint") {
  for (const bool can_rename : {true, false}) {
    const Scratch scratch;
    check_passes(Layout::threads(1), [&](CpuReplica& replica) {
      if (!can_rename) refuse_renaming();
      float weight = 0;
      const detail::StateCore before{detail::ErasedReplica::of(replica),
                                     detail::TensorMemory{nullptr},
                                     {.tensors = {{"w",
                                                   {"F32", detail::SliceLayout::whole({}),
                                                    detail::WatchedSpan{detail::raw_span(std::span{&weight, 1})}}}},
                                      .own = {}}};
      const detail::StateCore after{before.replica, before.memory, before.listing};
      const detail::HeaderBuilder contents = detail::CheckpointContents{before, 0}.described_with({});
      detail::CheckpointStore frozen{detail::CheckpointFolder{scratch.folder()}, {1, 0}, before, 0};
      detail::CheckpointStore successor{detail::CheckpointFolder{scratch.folder()}, {1, 0}, after, 0};
      const auto begin = [&](detail::CheckpointStore& store, std::uint64_t step, std::uint64_t generation) {
        store.begin(contents, {.replicas = 1, .step = step, .writer = {7, generation}}, true);
      };
      const auto finish = [&](detail::CheckpointStore& store) {
        const std::string outcome =
            outcome_of([&] { return store.append(std::as_bytes(std::span{&weight, 1})), store.finish(), "saved"; });
        store.abandon();
        return outcome;
      };
      begin(frozen, 20, 1);
      expect(finish(frozen) == "saved");
      begin(frozen, 30, 1);
      begin(successor, 15, 2);  // from a commit before the last checkpoint
      expect(has(finish(frozen), "it was removed"));
      begin(frozen, 30, 1);  // leaves its successor's file alone
      expect(finish(successor) == "saved");
      expect(finish(frozen).starts_with("PeerLost"));
      expect(has(outcome_of([&] { return begin(frozen, 40, 1), ""; }), "is of group 2"));
      expect(names_in(scratch.folder()) == Names{"checkpoint-000002-step-15.safetensors"});

      begin(successor, 50, 2);
      begin(frozen, 50, 3);  // the same name
      expect(finish(frozen) == "saved" && finish(successor) != "saved");
      expect(names_in(scratch.folder()) == Names{"checkpoint-000003-step-50.safetensors"});
    });
  }
}

TEST_CASE("a save is made though the one before it failed, and a hook that fails does so on all replicas") {
  const Scratch scratch;
  check_passes(Layout::processes(2), [&](CpuReplica& replica) {
    bool hook_fails = true;
    const auto save_bytes = [&] {
      return hook_fails && !replica.is_chief() ? throw DataError{"no bytes"} : std::string(9000, 'x');
    };
    const State state{replica, TensorList{}.own("b", {.save = save_bytes, .restore = [](const std::string&) {}})};
    Checkpoints checkpoints{state, scratch.folder(), {.background = true}};
    expect(outcome_of([&] { return checkpoints.save(0), ""; }) == "DataError: lockstep: replica 1: no bytes");
    hook_fails = false;
    rlimit size{.rlim_cur = 4096, .rlim_max = RLIM_INFINITY};
    ::setrlimit(RLIMIT_FSIZE, &size);
    checkpoints.save(0);
    while (!names_in(scratch.folder()).empty()) std::this_thread::yield();
    size.rlim_cur = RLIM_INFINITY;
    ::setrlimit(RLIMIT_FSIZE, &size);
    expect(has(outcome_of([&] { return checkpoints.save(1), ""; }), "step-0.safetensors\": File too large"));
    checkpoints.wait();
  });
  std::filesystem::create_symlink("nothing", scratch.path(kSecondFile));
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    std::string bytes(9000, ' ');
    expect(Checkpoints{State{replica, TensorList{}.own("b", bytes)}, scratch.folder()}.restore().value().step == 1);
  });
}

TEST_CASE("a checkpoint that cannot be synced does not appear") {
  const Scratch scratch;
  check_refused(Layout::processes(2),
                [&](CpuReplica& replica) {
                  Checkpoints checkpoints{{replica, TensorList{}}, scratch.folder()};
                  refuse_system_call(SYS_fsync, EIO);
                  checkpoints.save(1);
                },
                {"DataError", "cannot write", kFirstFile, "Input/output error"});
  CHECK(names_in(scratch.folder()).empty());
}

TEST_CASE("what would fail at the first save fails at the start, unless there is a checkpoint to restore") {
  const Scratch scratch;
  const auto opening = [&](std::size_t floats, const CheckpointOptions& options, const std::function<void()>& first) {
    return [&scratch, floats, options, first](CpuReplica& replica) {
      std::vector<float> weights(floats);
      const State state{replica, TensorList{}.replicated("w", weights)};
      first();
      const Checkpoints checkpoints{state, scratch.folder(), options};
    };
  };
  const auto refuse_sync = [] { refuse_system_call(SYS_fsync, EROFS); };
  const auto limit_files = [] {
    const rlimit size{.rlim_cur = 4096, .rlim_max = RLIM_INFINITY};
    ::setrlimit(RLIMIT_FSIZE, &size);
  };
  const Layout two = Layout::tcp(2);
  check_refused(two, opening(1, {}, refuse_sync), {"DataError", "checkpoints cannot be saved in", "Read-only"});
  check_refused(two, opening(5000, {}, limit_files), {"DataError", "20000 bytes", "ulimit -f"});
  check_refused(Layout::threads(1), opening(1, {.settings = {{"text", std::string(9'000'000, 'x')}}}, [] {}),
                {"ConfigError", "lockstep.setting.text", "the limit"});
  CHECK(names_in(scratch.folder()).empty());

  save_two_steps(scratch.folder());
  std::string warnings;
  check_passes(
      two,
      [&](CpuReplica& replica) {
        refuse_sync();
        restore_sample(replica, scratch.folder(), 2);
        expect(has(warnings, "checkpoints cannot be saved in") == replica.is_chief());
      },
      noting_warnings(warnings));
}

}  // namespace lockstep::test
