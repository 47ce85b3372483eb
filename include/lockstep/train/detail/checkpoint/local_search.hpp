// Looking for the newest sound checkpoint on one worker's disk. It makes no collective call.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/retention.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A checkpoint, as other workers are told of it.
struct FoundCheckpoint {
  std::string path;
  std::string checksum;
  std::uint64_t run = 0;
  std::uint64_t step = 0;
  std::uint64_t number = 0;
};

inline auto fields(FoundCheckpoint& m) { return std::tie(m.path, m.checksum, m.run, m.step, m.number); }

/// What one worker has found so far.
struct Findings {
  std::string host;
  std::vector<FoundCheckpoint> runs;         ///< The newest of each.
  std::vector<std::string> faults;           ///< Why each was passed over.
  std::optional<FoundCheckpoint> candidate;  ///< The newest that is not known to be damaged.
  bool is_verified = false;
  std::optional<std::string> warning;  ///< About the candidate.
};

inline auto fields(Findings& m) { return std::tie(m.host, m.runs, m.faults, m.candidate, m.is_verified, m.warning); }

/// Goes through a folder's checkpoints from the newest, and changes nothing there.
class LocalSearch {
 public:
  explicit LocalSearch(const CheckpointFolder& folder) : folder_{&folder}, names_{folder.newest_first()} {
    std::array<char, 256> host{};
    ::gethostname(host.data(), host.size() - 1);
    findings_.host = host.data();
    for (const CheckpointName& name : names_) {
      known_.checkpoints[name.spelled()] = {};
      if (recent_.size() < kRecent) survey(name);
    }
    open_next();
  }

  [[nodiscard]] const Findings& findings() const noexcept { return findings_; }
  [[nodiscard]] const KnownFolder& known() const noexcept { return known_; }

  /// @name Of the candidate.
  /// @{
  [[nodiscard]] const TensorSet& tensors() const { return *tensors_; }
  [[nodiscard]] const CheckpointMetadata& metadata() const { return summary_->metadata; }
  /// @}

  /// Reads all of the candidate. If it is damaged, the one before it takes its place.
  void verify() {
    const bool is_sound = holds([&] {
      for (const TensorFile& file : tensors_->files()) {
        for (const NamedTensor* const entry : in_file_order(file.header())) file.verify(entry->first);
      }
    });
    is_sound ? accept() : open_next();
  }

  /// Takes the candidate as verified.
  void accept() {
    findings_.is_verified = true;
    std::erase_if(recent_, [&](const CheckpointSummary& saved) { return saved.name.number >= summary_->name.number; });
    recent_.insert(recent_.begin(), *summary_);
    findings_.warning = not_finite_warning(recent_, *folder_);
  }

 private:
  /// So many headers are read at first. `keep_every` may have left thousands, on a disk that all workers share.
  static constexpr std::size_t kRecent = 16;

  [[nodiscard]] FoundCheckpoint listed(const CheckpointSummary& saved) const {
    return {folder_->path_of(saved.name), saved.checksum, saved.metadata.run, saved.metadata.step, saved.name.number};
  }

  /// One of version 1 names no run, and belongs to that of the checkpoints after it.
  [[nodiscard]] bool is_of_new_run(const CheckpointSummary& saved) const {
    return findings_.runs.empty() ||
           (!saved.is_version_1 && std::ranges::count(findings_.runs, saved.metadata.run, &FoundCheckpoint::run) == 0);
  }

  void survey(const CheckpointName& name) {
    std::optional<CheckpointSummary> saved = CheckpointSummary::read(*folder_, name);
    if (!saved) return;
    if (is_of_new_run(*saved)) findings_.runs.push_back(listed(*saved));
    known_.checkpoints[name.spelled()].checksum = saved->checksum;
    recent_.push_back(std::move(*saved));
  }

  /// Whether `check` finds nothing wrong with the checkpoint that was last opened.
  [[nodiscard]] bool holds(FunctionRef<void()> check) {
    try {
      check();
      return true;
    } catch (const UnopenedPart&) {
      throw;
    } catch (const DataError& reason) {
      pass_over(text("is damaged: ", cause_of(reason)), cause_of(reason).starts_with("it is cut short"));
      return false;
    }
  }

  void pass_over(const std::string& why, bool may_be_partial) {
    const CheckpointName& name = names_[opened_ - 1];
    known_.checkpoints[name.spelled()].is_damaged = true;
    if (!may_be_partial || !folder_->has_marker(name))
      findings_.faults.push_back(text(path_in_quotes(folder_->path_of(name)), " ", why));
  }

  void open_next() {
    findings_.candidate.reset();
    while (!findings_.candidate && opened_ < names_.size()) {
      const CheckpointName& name = names_[opened_++];
      const std::string path = folder_->path_of(name);
      if (::access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
        pass_over("is gone, or a link to nothing", true);
        continue;
      }
      TensorFile file{path};
      const bool is_sound = holds([&] {
        summary_ = CheckpointSummary::of(name, file.read_header(), file.quoted());
        known_.checkpoints[name.spelled()].checksum = summary_->checksum;
        tensors_ = with_its_parts(std::move(file), path);
      });
      if (!is_sound) continue;
      if (is_of_new_run(*summary_)) findings_.runs.push_back(listed(*summary_));
      findings_.candidate = listed(*summary_);
    }
  }

  const CheckpointFolder* folder_;
  std::vector<CheckpointName> names_;
  std::size_t opened_ = 0;
  std::vector<CheckpointSummary> recent_;
  std::optional<CheckpointSummary> summary_;
  std::optional<TensorSet> tensors_;
  Findings findings_;
  KnownFolder known_;
};

}  // namespace lockstep::detail
