// Agreeing on the newest sound checkpoint on any worker's disk.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

namespace lockstep::detail {

/// The search of all workers. It goes in rounds: each tells its candidate, and one that holds the newest verifies it.
class CheckpointSearch {
 public:
  /// Collective. `folder` is null on a replica that does not look. `require_match` sees a candidate before its data is
  /// read. @throws ConfigError if there are several runs; DataError if there are only damaged checkpoints.
  CheckpointSearch(const ErasedReplica& replica, const CheckpointFolder* folder,
                   FunctionRef<void(const LocalSearch&)> require_match)
      : replica_{&replica} {
    replica.together(Purpose::restore, [&] {
      if (folder != nullptr) local_.emplace(*folder);
    });
    std::set<std::string> tried;
    for (exchange(); holder_ && !all_[*holder_].is_verified; exchange()) {
      const std::string checksum = all_[*holder_].candidate->checksum;
      // Where one copy is damaged another may be sound. They are read side by side, since they may all be one file.
      const bool is_retry = !tried.insert(checksum).second;
      const std::optional<FoundCheckpoint>& own = all_[replica.rank()].candidate;
      replica.together(Purpose::restore, [&] {
        if (is_retry ? !own || own->checksum != checksum : replica.rank() != *holder_) return;
        require_match(*local_);
        local_->verify();
      });
    }
    if (!holder_) require_no_faults();
  }

  /// The replica that has the checkpoint open. Nothing if no worker has any.
  [[nodiscard]] const std::optional<std::size_t>& holder() const noexcept { return holder_; }

  /// Nothing on a replica that does not look.
  [[nodiscard]] const std::optional<LocalSearch>& local() const noexcept { return local_; }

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

  void log_outcome() const {
    for (const std::string& fault : faults())
      replica_->log(LogLevel::warning, text(fault, ". Going back to step ", found().step, "."));
    replica_->log(LogLevel::info, text("restored step ", found().step, " from ", path_in_quotes(found().path), " ",
                                       place_of(*holder_)));
    if (const auto& warning = all_[*holder_].warning) replica_->log(LogLevel::warning, *warning);
  }
  /// @}

 private:
  [[nodiscard]] std::string place_of(std::size_t rank) const {
    return text("on host ", in_quotes(all_[rank].host), " (replica ", rank, ")");
  }

  void exchange() {
    all_.clear();
    const std::string own = encode(local_ ? local_->findings() : Findings{});
    for (const std::string& bytes : replica_->gather_uneven(own, SIZE_MAX, "bytes", Purpose::restore))
      all_.push_back(decode<Findings>(bytes).value());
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

  const ErasedReplica* replica_;
  std::optional<LocalSearch> local_;
  std::vector<Findings> all_;  // by rank
  std::optional<std::size_t> holder_;
};

}  // namespace lockstep::detail
