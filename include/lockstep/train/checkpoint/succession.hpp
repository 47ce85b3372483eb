// Who may save the next checkpoint in a folder.
#pragma once

#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/train/checkpoint/folder.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/tensor_file.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// No job's, if the file cannot be read.
[[nodiscard]] inline Author author_of(const std::string& path) {
  try {
    TensorFile file{path};
    return facts_in(file.read_header(), file.quoted()).author;
  } catch (const Error&) {
    return {};
  }
}

/// The number of the folder's newest checkpoint, which `next` may follow. `known` is that of the one that the state was
/// last restored from or saved as. Saving removes old checkpoints, so it must never follow those of another run.
/// @throws PeerLost if a later group of the same elastic job has saved; ConfigError for any other obstacle.
[[nodiscard]] inline std::uint64_t require_succession(const CheckpointFolder& folder, const CheckpointFacts& next,
                                                      std::uint64_t known) {
  const std::vector<CheckpointName> names = folder.newest_first();
  if (names.empty()) return 0;
  const CheckpointName last = names.front();
  const std::string quoted = path_in_quotes(folder.path_of(last));
  const Author author = next.author.job == 0 ? Author{} : author_of(folder.path_of(last));
  if (author.succeeds(next.author)) {
    throw PeerLost{text("this worker was dropped, and may not save: ", quoted, " is of group ", author.generation)};
  }
  if (next.author.succeeds(author)) return last.number;  // and its step may be earlier, being that of a commit
  if (last.number > known) {
    throw ConfigError{text("cannot save after ", quoted,
                           ", which this job has neither saved nor restored. Call restore() ",
                           "first, or use another folder; and let one job at a time save there")};
  }
  if (last.step <= next.step) return last.number;
  throw ConfigError{text("cannot save step ", next.step, " after ", quoted,
                         ", which is of a later step. Count on from the step that restore() returns")};
}

}  // namespace lockstep::detail
