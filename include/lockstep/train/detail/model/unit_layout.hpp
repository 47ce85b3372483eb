// Where the tensors of a sharded model's units lie, and which elements a replica owns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/model_units.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// A unit's tensors end to end, padded so that the shares are equal and aligned. All is counted in elements.
struct UnitLayout {
  std::vector<std::size_t> starts{0};  ///< Of each tensor, and then where the last ends.
  std::size_t padded = 0;
  Shard share{};  ///< This replica's, with any padding.
  bool is_tied = false;

  /// The elements of `range` that are in the share.
  [[nodiscard]] Shard own_in(Shard range) const noexcept {
    const std::size_t end = range.offset + range.count;
    const std::size_t first = std::clamp(share.offset, range.offset, end);
    return {.offset = first, .count = std::clamp(share.offset + share.count, first, end) - first};
  }

  [[nodiscard]] Shard tensor(std::size_t index) const { return {starts[index], starts[index + 1] - starts[index]}; }
};

/// For `rank` of so many `shards`. @throws ConfigError if the model is too large.
[[nodiscard]] inline std::vector<UnitLayout> lay_out_units(std::span<const ModelUnit> units, std::size_t rank,
                                                           std::size_t shards) {
  std::vector<UnitLayout> layouts;
  std::size_t total = 0;
  for (const ModelUnit& unit : units) {
    UnitLayout& layout = layouts.emplace_back(UnitLayout{.is_tied = unit.is_tied});
    for (const NamedShape& tensor : unit.tensors) {
      const std::size_t count = SliceLayout::empty_in(tensor.shape.values).total;
      total += count;
      if (total > kMaxElements) throw ConfigError{"a ShardedModel may have 2^56 weights at most"};
      layout.starts.push_back(layout.starts.back() + count);
    }
    layout.padded = round_up(layout.starts.back(), kShareUnit * shards);
    layout.share = share_of({.count = layout.padded}, rank, shards);
  }
  return layouts;
}

}  // namespace lockstep::detail
