// Fencing: which writer may save the next checkpoint in a folder.
#pragma once

#include <cstdint>
#include <lockstep/base/file.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Whether `saved` was among its run's checkpoints when a state of that `lineage` was restored.
[[nodiscard]] inline bool descends_from(const Lineage& lineage, const CheckpointMetadata& saved) noexcept {
  return saved.run == lineage.run && saved.step <= lineage.newest;
}

/// The run of the checkpoint after `last`. An elastic job's identity serves as its run's, so that a later group has it
/// without a commit.
[[nodiscard]] inline std::uint64_t run_after(const std::optional<CheckpointSummary>& last, const Lineage& lineage,
                                             const WriterId& writer) {
  for (const std::uint64_t run : {last ? last->metadata.run : 0, lineage.run, writer.job}) {
    if (run != 0) return run;
  }
  return random_token() | 1U;
}

/// For a `folder` without checkpoints. @throws ConfigError if it is not the one that was opened as `earlier`.
inline void require_not_replaced(const CheckpointFolder& folder, const File& earlier) {
  if (!folder.has_replaced(earlier)) return;
  throw ConfigError{text(
      "cannot save in ", path_in_quotes(folder.path()), ": the folder with this job's checkpoints ",
      "has been replaced by a new one, which may be another run's. If it is this job's, make the Checkpoints anew")};
}

/// Notes for later groups that `folder` is the job's. A worker other than the chief may not share it, and so looks.
inline void remember_folder(ElasticState& elastic, const CheckpointFolder& folder, bool is_chief) {
  const std::scoped_lock lock{elastic.folders_mutex};
  ElasticState::OwnFolder& own = elastic.folders[folder.path()];
  if (own.job == elastic.job && own.open && !folder.has_replaced(*own.open)) return;
  try {
    if (is_chief || !folder.newest_first().empty()) own = {folder.open(), elastic.job, elastic.generation};
  } catch (const DataError&) {
    own = {};  // it is gone, and this worker does not need it yet
  }
}

/// What an earlier group has had at the place of `folder`, or null. A group that asks twice has made its `Checkpoints`
/// anew, and so takes the folder that is there now.
[[nodiscard]] inline std::shared_ptr<const File> inherit_folder(ElasticState& elastic, const CheckpointFolder& folder) {
  const std::scoped_lock lock{elastic.folders_mutex};
  ElasticState::OwnFolder& own = elastic.folders[folder.path()];
  if (own.job != elastic.job || std::exchange(own.generation, elastic.generation) == elastic.generation) own = {};
  return own.open;
}

/// Decides whether a save may follow a folder's checkpoints. Saving removes old ones, so it must never follow those of
/// another run, nor those of another job that has gone on from the same one.
class Fence {
 public:
  Fence(KnownFolder known, Lineage lineage, WriterId writer, std::uint64_t step)
      : known_{std::move(known)}, lineage_{lineage}, writer_{writer}, step_{step} {}

  [[nodiscard]] const KnownFolder& known() const noexcept { return known_; }

  /// The folder's newest checkpoint but for `own`, if it has one that can be read.
  /// @throws PeerLost if a later group of the same elastic job has saved; ConfigError for any other obstacle.
  [[nodiscard]] std::optional<CheckpointSummary> require_open(const CheckpointFolder& folder,
                                                              const std::optional<CheckpointName>& own = {}) const {
    for (const CheckpointName& name : folder.newest_first()) {
      if (name == own) continue;
      const std::string path = folder.path_of(name);
      std::optional<CheckpointSummary> last = CheckpointSummary::read(folder, name);
      if (!last) {
        if (known_.checkpoints.contains(name.spelled()) || is_later_group() || folder.has_marker(name)) continue;
        refuse(path);
      }
      const KnownFolder::Checkpoint* const known = known_.find(name.spelled(), last->checksum);
      if (known != nullptr && known->is_damaged) continue;
      require_may_follow(*last, known != nullptr, path);
      return last;
    }
    if (known_.open) require_not_replaced(folder, *known_.open);
    return std::nullopt;
  }

 private:
  /// Its chief may be new, and may know the folder only through a commit.
  [[nodiscard]] bool is_later_group() const noexcept { return writer_.generation > 1; }

  [[noreturn]] static void refuse(const std::string& path) {
    throw ConfigError{text("cannot save after ", path_in_quotes(path),
                           ", which this job has neither saved nor restored. ",
                           "Call restore() first, or use another folder; and let one job at a time save there")};
  }

  void require_may_follow(const CheckpointSummary& last, bool is_known, const std::string& path) const {
    const CheckpointMetadata& saved = last.metadata;
    if (saved.writer.supersedes(writer_)) {
      throw PeerLost{text("this worker was dropped, and may not save: ", path_in_quotes(path), " is of group ",
                          saved.writer.generation)};
    }
    // In these two cases the step may go back, being that of a commit.
    if (writer_.supersedes(saved.writer)) return;
    if (is_later_group() && !is_known && descends_from(lineage_, saved)) return;
    if (!is_known) refuse(path);
    if (last.name.step <= step_) return;
    throw ConfigError{text("cannot save step ", step_, " after ", path_in_quotes(path),
                           ", which is of a later step. Count on from the step that restore() returns")};
  }

  KnownFolder known_;
  Lineage lineage_;
  WriterId writer_;
  std::uint64_t step_;
};

}  // namespace lockstep::detail
