// Agreeing on the newest sound checkpoint on any worker's disk.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <lockstep/train/state/place.hpp>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The disks of workers that are no replicas of a state, which then has only one. They count from 1.
class OtherDisks {
 public:
  OtherDisks() = default;
  OtherDisks(const OtherDisks&) = delete;
  OtherDisks& operator=(const OtherDisks&) = delete;
  virtual ~OtherDisks() = default;

  /// As a `CheckpointSearch::Round`, with an empty first entry. A candidate must have these `settings`, if any.
  [[nodiscard]] virtual std::vector<Findings> search(const std::vector<std::size_t>& verifiers,
                                                     const Descriptions& settings) = 0;

  /// Sets the state's memory from that worker's verified candidate.
  [[nodiscard]] virtual Restored load(std::size_t holder) = 0;
};

/// The search of all workers. It goes in rounds: each tells its candidate, and one that holds the newest verifies it.
class CheckpointSearch {
 public:
  /// Has the searchers with these ranks verify their candidates, and then returns the findings of all, by rank.
  using Round = FunctionRef<std::vector<Findings>(const std::vector<std::size_t>& verifiers)>;

  /// `searcher` is what the ranks count: "replica" or "worker".
  /// @throws ConfigError if there are several runs; DataError if there are only damaged checkpoints.
  CheckpointSearch(Round round, const char* searcher) : searcher_{searcher} {
    std::set<std::string> tried;
    for (choose(round({})); holder_ && !all_[*holder_].is_verified;) {
      // Where one copy is damaged another may be sound. They are read side by side, since they may all be one file.
      const bool is_retry = !tried.insert(found().checksum).second;
      choose(round(is_retry ? holders_of(found().checksum) : std::vector{*holder_}));
    }
    if (!holder_) require_no_faults();
  }

  /// The searcher that has the checkpoint open. Nothing if no worker has any.
  [[nodiscard]] const std::optional<std::size_t>& holder() const noexcept { return holder_; }

  /// @name These need a holder.
  /// @{
  [[nodiscard]] const FoundCheckpoint& found() const { return *all_[*holder_].candidate; }

  [[nodiscard]] Lineage lineage() const {
    Lineage lineage{.run = all_[*holder_].runs.front().run};
    for (const Findings& findings : all_) {
      for (const FoundCheckpoint& newest : findings.runs) lineage.newest = std::max(lineage.newest, newest.step);
    }
    return lineage;
  }

  void log_outcome(const ErasedReplica& replica) const {
    for (const std::string& fault : faults())
      replica.log(LogLevel::warning, text(fault, ". Going back to step ", found().step, "."));
    replica.log(LogLevel::info,
                text("restored step ", found().step, " from ", path_in_quotes(found().path), " ", place_of(*holder_)));
    if (const auto& warning = all_[*holder_].warning) replica.log(LogLevel::warning, *warning);
  }
  /// @}

 private:
  [[nodiscard]] std::string place_of(std::size_t rank) const {
    return text("on host ", in_quotes(all_[rank].host), " (", searcher_, " ", rank, ")");
  }

  [[nodiscard]] std::vector<std::size_t> holders_of(const std::string& checksum) const {
    std::vector<std::size_t> ranks;
    for (std::size_t rank = 0; rank < all_.size(); ++rank) {
      if (all_[rank].candidate && all_[rank].candidate->checksum == checksum) ranks.push_back(rank);
    }
    return ranks;
  }

  void choose(std::vector<Findings> all) {
    all_ = std::move(all);
    require_one_run();
    // The step comes first: two hosts that did not see each other's disks may have counted differently.
    const auto merit = [&](std::size_t rank) {
      return std::tuple{all_[rank].candidate->step, all_[rank].candidate->number, all_[rank].is_verified};
    };
    holder_.reset();
    for (std::size_t rank = 0; rank < all_.size(); ++rank) {
      if (all_[rank].candidate && (!holder_ || merit(rank) > merit(*holder_))) holder_ = rank;
    }
  }

  void require_one_run() const {
    std::set<std::uint64_t> runs;
    std::set<std::string> told;
    std::string lines;
    for (std::size_t rank = 0; rank < all_.size(); ++rank) {
      for (const FoundCheckpoint& newest : all_[rank].runs) {
        runs.insert(newest.run);
        if (!told.insert(newest.checksum).second) continue;
        lines += text("\n  run ", hex(newest.run, 16), ", up to ", path_in_quotes(newest.path), " ", place_of(rank));
      }
    }
    if (runs.size() < 2) return;
    throw ConfigError{"the workers have checkpoints of different runs. Move away all but those of the one to resume:" +
                      lines};
  }

  /// Each once, though workers share a disk.
  [[nodiscard]] std::vector<std::string> faults() const {
    std::set<std::string> told;
    std::vector<std::string> all;
    for (std::size_t rank = 0; rank < all_.size(); ++rank) {
      for (const std::string& fault : all_[rank].faults) {
        if (told.insert(fault).second) all.push_back(rank == 0 ? fault : text(place_of(rank), ", ", fault));
      }
    }
    return all;
  }

  void require_no_faults() const {
    const std::vector<std::string> all = faults();
    if (all.empty()) return;
    throw DataError{text("no checkpoint can be restored: ", all.front(),
                         all.size() == 1 ? "" : text(", and so are ", all.size() - 1, " more"),
                         ". To start anew, move them away")};
  }

  const char* searcher_;
  std::vector<Findings> all_;  // by rank
  std::optional<std::size_t> holder_;
};

}  // namespace lockstep::detail
