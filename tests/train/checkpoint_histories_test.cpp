// Seeded histories of jobs on three disks: saves of each kind, kills, damage, replaced folders, swapped hosts and two
// live runs.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// A trainer's weights: the job that began its run, the job that has made them, and the step.
using Stamp = std::array<int, 3>;
constexpr int kEndMark = 0x5afe'c0de;
constexpr std::size_t kWords = 2000;
constexpr std::uint64_t kHistories = 4;

/// A disk's whole checkpoints by their names, read with none of the library's code.
struct Disk {
  explicit Disk(const std::string& folder) {
    for (const std::string& name : names_in(folder)) {
      if (!name.starts_with("checkpoint-") || !name.ends_with(".safetensors")) continue;
      const std::string bytes = bytes_in(folder + "/" + name);
      std::array<int, kWords> words{};
      if (bytes.size() > sizeof words) std::memcpy(words.data(), &bytes[bytes.size() - sizeof words], sizeof words);
      if (words.back() == kEndMark) sound[name] = {words[0], words[1], words[2]};
    }
  }

  [[nodiscard]] Stamp newest() const { return sound.empty() ? Stamp{} : sound.rbegin()->second; }

  std::map<std::string, Stamp> sound;
};

/// Its words are own bytes, which end a checkpoint's first or only file. Two tensors repeat them, for parts to hold.
struct HistoryTrainer {
  HistoryTrainer(CpuReplica& replica, const std::string& folder, int job, bool background, bool in_parts = false)
      : checkpoints{{replica, list()}, folder, {.keep_last = 2, .background = background, .in_parts = in_parts}} {
    const bool is_restored = checkpoints.restore().has_value();
    expect(std::ranges::equal(first, std::span{words}.first(3)) && second == first);
    if (!is_restored) words[0] = job;
    if (replica.is_chief()) Process::say(detail::text("run ", words[0], " step ", words[2]));
    words[1] = job;
    words.back() = kEndMark;
  }

  [[nodiscard]] TensorList list() {
    TensorList tensors;
    tensors.replicated("first", first).replicated("second", second);
    tensors.own("words", words, [this](const std::vector<std::string>& all) {
      std::memcpy(words.data(), all.front().data(), sizeof words);
    });
    return tensors;
  }

  void start_saving() {
    first = second = {words[0], words[1], ++words[2]};
    checkpoints.save(words[2]);
  }

  void save() {
    start_saving();
    checkpoints.wait();
  }

  std::array<int, kWords> words{};
  Stamp first{};
  Stamp second{};
  Checkpoints checkpoints;
};

class History {
 public:
  explicit History(std::uint64_t seed) : seed_{seed} {
    for (std::size_t disk = 0; disk < 3; ++disk) std::filesystem::create_directory(folder(disk));
  }

  void take_step() {
    const std::size_t choice = below(16);
    if (choice < 7) return run_job();
    if (choice < 12) return lingering_ ? wake_lingering() : start_lingering();
    if (choice < 15) return replace_folder(below(3));
    damage_newest(below(3));
  }

  std::map<std::string, int> counts;

 private:
  [[nodiscard]] std::size_t below(std::size_t count) { return detail::split_mix(seed_, draws_++) % count; }
  [[nodiscard]] std::string folder(std::size_t disk) const { return scratch_.path(std::to_string(disk)); }

  /// The last disk is a mounted bucket.
  static void mount(std::size_t disk) {
    if (disk == 2) refuse_renaming();
  }

  /// Ends the process inside its next save: in the header, in the data, or at one of the calls that finish it.
  static void arm_kill(std::size_t where) {
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    if (where < 3) {
      const rlimit size{std::array<rlim_t, 3>{0, 100, 5000}.at(where), RLIM_INFINITY};
      ::setrlimit(RLIMIT_FSIZE, &size);
      return;
    }
#ifdef SYS_unlink
    if (where == 5) forbid_system_call(SYS_unlink);
#endif
    forbid_system_call(std::array<std::uint32_t, 3>{SYS_fsync, SYS_renameat, SYS_unlinkat}.at(where - 3));
  }

  /// What a job on these disks must start with; nothing if it must refuse them.
  [[nodiscard]] std::optional<Stamp> expected_start(const std::vector<std::size_t>& disks, int job) const {
    std::set<int> runs;
    Stamp best{job, job, 0};
    for (const std::size_t disk : disks) {
      const Stamp newest = Disk{folder(disk)}.newest();
      if (newest[2] != 0) runs.insert(newest[0]);
      if (newest[2] > best[2]) best = newest;
    }
    return runs.size() > 1 ? std::nullopt : std::optional{best};
  }

  void run_job() {
    std::vector<std::size_t> disks;
    const detail::Permutation order{3, seed_, draws_};
    for (std::size_t rank = 0, workers = 1 + below(3); rank < workers; ++rank) disks.push_back(order[rank]);
    const bool in_parts = disks.size() > 1 && below(2) == 0;
    if (in_parts) disks[1] = disks[0];
    const int job = ++jobs_;
    const auto saves = static_cast<int>(below(4));
    const std::size_t kill = below(12);
    const bool background = kill >= 3 && below(2) == 0;  // its thread takes no signal for a file's size
    const std::optional<Stamp> start = expected_start(disks, job);
    const Disk before{folder(disks[0])};

    Job workers{Layout::processes(disks.size()), [&](CpuReplica& replica) {
                  const std::size_t disk = disks[static_cast<std::size_t>(replica.rank())];
                  mount(disk);
                  HistoryTrainer trainer{replica, folder(disk), job, background, in_parts};
                  for (int save = 0; save < saves; ++save) trainer.start_saving();
                  if (kill >= 6) return "done";
                  trainer.checkpoints.wait();
                  if (replica.is_chief()) arm_kill(kill);
                  return trainer.save(), "done";
                }};
    const std::string output = workers.worker(0).finish();
    INFO("job ", job, " on disk ", disks[0], ": ", output);
    const Disk after{folder(disks[0])};
    if (!start) {
      ++counts["refused"];
      REQUIRE((has(output, "different runs") && after.sound == before.sound));
      return;
    }
    const auto [run, maker, step] = *start;
    REQUIRE(output.starts_with(detail::text("run ", run, " step ", step, "\n")));
    const bool was_killed = has(output, "[signal ");
    REQUIRE((was_killed || has(output, "done")));
    ++counts[was_killed ? "killed" : step > before.newest()[2] ? "from another disk" : "done"];
    if (in_parts && background) ++counts[was_killed ? "killed at parts in the background" : "parts in the background"];
    const Stamp saved = saves == 0 ? before.newest() : Stamp{run, job, step + saves};
    const Stamp last{run, job, step + saves + 1};
    REQUIRE((kill >= 6 ? after.newest() == saved : after.newest() == last || (was_killed && after.newest() == saved)));
    for (const auto& entry : after.sound) REQUIRE(entry.second[0] == run);
  }

  /// A job that stays alive, and tries to save whenever it is signalled.
  void start_lingering() {
    const std::size_t disk = lingering_disk_ = below(3);
    const int job = ++jobs_;
    own_ = expected_start({disk}, job).value();
    lingering_ = std::make_unique<Process>([&] {
      sigset_t wake;
      ::sigemptyset(&wake);
      ::sigaddset(&wake, SIGUSR2);
      ::pthread_sigmask(SIG_BLOCK, &wake, nullptr);
      mount(disk);
      return run_named("single", {.log = ignore_log}, [&](CpuReplica& replica) -> std::string {
        HistoryTrainer trainer{replica, folder(disk), job, false};
        for (int signal = 0;; ::sigwait(&wake, &signal))
          Process::say(outcome_of([&] { return trainer.save(), "saved"; }));
      });
    });
    REQUIRE(has(lingering_->next_line(), detail::text("run ", own_[0], " step ", own_[2])));
    REQUIRE(has(lingering_->next_line(), "saved"));
    own_ = {own_[0], job, own_[2] + 1};
    REQUIRE(Disk{folder(disk)}.newest() == own_);
  }

  void wake_lingering() {
    const Disk before{folder(lingering_disk_)};
    lingering_->signal(SIGUSR2);
    const std::string outcome = lingering_->next_line();
    INFO("job ", own_[1], " wakes on disk ", lingering_disk_, ": ", outcome);
    const Disk after{folder(lingering_disk_)};
    if (before.newest() == own_) {
      ++counts["woke and saved"];
      ++own_[2];
      REQUIRE((after.newest() == own_));
      return;
    }
    ++counts["woke and was fenced"];
    REQUIRE((outcome.starts_with("ConfigError") && after.sound == before.sound));
    lingering_.reset();
  }

  void replace_folder(std::size_t disk) {
    std::filesystem::remove_all(folder(disk));
    std::filesystem::create_directory(folder(disk));
  }

  void damage_newest(std::size_t disk) {
    const Disk found{folder(disk)};
    if (found.sound.size() < 2 || (lingering_ && lingering_disk_ == disk)) return;
    ++counts["damaged"];
    damage_data(folder(disk) + "/" + found.sound.rbegin()->first);
  }

  Scratch scratch_;
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
  int jobs_ = 0;
  std::unique_ptr<Process> lingering_;
  std::size_t lingering_disk_ = 0;
  Stamp own_{};  // what it has last saved
};

}  // namespace

TEST_CASE("no history loses the newest sound checkpoint, or resumes the wrong run") {
  std::map<std::string, int> counts;
  for (std::uint64_t seed = 1; seed <= kHistories; ++seed) {
    History history{seed};
    for (int step = 0; step < 50; ++step) {
      INFO("seed ", seed, ", step ", step);
      history.take_step();
    }
    for (const auto& [kind, count] : history.counts) counts[kind] += count;
  }
  for (const char* const kind :
       {"done", "killed", "refused", "from another disk", "damaged", "woke and saved", "woke and was fenced",
        "parts in the background", "killed at parts in the background"}) {
    CAPTURE(kind);
    CHECK(counts[kind] > 0);
  }
}

}  // namespace lockstep::test
