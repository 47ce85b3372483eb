// Noticing that a parameter-server job has started behind a checkpoint that only another worker has.
#pragma once

#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <optional>

namespace lockstep::detail {

/// The checkpoints that a worker other than the chief had when it started. Only the chief restores, so they are lost
/// if another host was the chief before.
class OtherDisk {
 public:
  explicit OtherDisk(const FileName& folder) : folder_{CheckpointFolder::existing(folder)} {
    if (folder_) search_.emplace(*folder_);
  }
  OtherDisk(const OtherDisk&) = delete;
  OtherDisk& operator=(const OtherDisk&) = delete;
  ~OtherDisk() = default;

  /// `step` is one that the job has reached since. @throws ConfigError if a sound checkpoint is of a later one.
  void require_not_ahead_of(std::uint64_t step) {
    if (!search_) return;
    const Findings& found = search_->findings();
    while (found.candidate && found.candidate->step > step && !found.is_verified) search_->verify();
    if (!found.is_verified) return;
    throw ConfigError{text("the chief is at step ", step, ", but host ", in_quotes(found.host),
                           " has the later checkpoint ", path_in_quotes(found.candidate->path),
                           ". Make that host the chief, copy the file to the ", "chief's folder, or move it away")};
  }

 private:
  std::optional<CheckpointFolder> folder_;
  std::optional<LocalSearch> search_;
};

}  // namespace lockstep::detail
