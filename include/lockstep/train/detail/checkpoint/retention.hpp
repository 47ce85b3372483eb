// Which of a run's checkpoints are kept.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// As in `CheckpointOptions`.
struct Retention {
  std::size_t keep_last;
  std::size_t keep_every;
};

/// The places in `newest_first` of the last checkpoints before values became NaN or infinite: for each tensor, and for
/// all together, the newest with the fewest. So a mask that has always had infinities hides nothing.
[[nodiscard]] inline std::set<std::size_t> last_finite(const std::vector<CheckpointSummary>& newest_first) {
  std::set<std::size_t> places;
  const auto keep_least = [&](const auto& count) {
    places.insert(static_cast<std::size_t>(std::ranges::min_element(newest_first, {}, count) - newest_first.begin()));
  };
  if (newest_first.empty()) return places;
  for (const auto& entry : newest_first.front().not_finite)
    keep_least([&](const CheckpointSummary& saved) { return saved.not_finite_in(entry.first); });
  keep_least([](const CheckpointSummary& saved) {
    std::uint64_t total = 0;
    for (const auto& entry : saved.not_finite) total += entry.second;
    return total;
  });
  return places;
}

/// A warning, if a tensor of the newest has more values that are not finite than it had in an earlier one.
[[nodiscard]] inline std::optional<std::string> not_finite_warning(const std::vector<CheckpointSummary>& newest_first,
                                                                   const CheckpointFolder& folder) {
  for (const auto& entry : newest_first.front().not_finite) {
    const auto least = std::ranges::min_element(
        newest_first, {}, [&](const CheckpointSummary& saved) { return saved.not_finite_in(entry.first); });
    if (least == newest_first.begin() || least->is_version_1) continue;
    return text("values of ", name_in_quotes(entry.first), " have become NaN or infinite by step ",
                newest_first.front().metadata.step,
                ". The last checkpoint without them is kept: ", path_in_quotes(folder.path_of(least->name)));
  }
  return std::nullopt;
}

/// Removes the checkpoints of the run of `newest` that are not kept. Returns warnings.
[[nodiscard]] inline std::vector<std::string> prune(const CheckpointFolder& folder, const CheckpointSummary& newest,
                                                    const KnownFolder& known, const Retention& retention) {
  const auto is_milestone = [&](const CheckpointName& name) {
    return retention.keep_every != 0 && name.number % retention.keep_every == 0;
  };
  std::vector<CheckpointSummary> own{newest};
  for (const CheckpointName& name : folder.newest_first()) {
    if (name.number >= newest.name.number || (own.size() >= retention.keep_last && is_milestone(name))) continue;
    std::optional<CheckpointSummary> saved = CheckpointSummary::read(folder, name);
    if (!saved) continue;
    const KnownFolder::Checkpoint* const found = known.find(name.spelled(), saved->checksum);
    const bool is_own =
        saved->is_version_1 ? known.checkpoints.contains(name.spelled()) : saved->metadata.run == newest.metadata.run;
    if (is_own && (found == nullptr || !found->is_damaged)) own.push_back(std::move(*saved));
  }
  const std::set<std::size_t> finite = last_finite(own);
  // Version 1 does not count such values, so any of its files may be the last without them.
  const bool keeps_version_1 = std::ranges::any_of(finite, [&](std::size_t age) { return own[age].is_version_1; });
  std::vector<std::string> warnings;
  for (std::size_t age = retention.keep_last; age < own.size(); ++age) {
    if (finite.contains(age) || (keeps_version_1 && own[age].is_version_1)) continue;
    if (std::string why = folder.remove(own[age].name, own[age].parts, newest.metadata.writer); !why.empty())
      warnings = {std::move(why)};
  }
  if (auto warning = not_finite_warning(own, folder)) warnings.push_back(std::move(*warning));
  return warnings;
}

}  // namespace lockstep::detail
