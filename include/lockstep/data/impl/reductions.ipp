// The bodies of data/reductions.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/reductions.hpp>
#include <numeric>
#include <span>
#include <vector>

namespace lockstep::detail {

std::size_t values_per_index(const std::vector<GatheredCounts>& all) {
  const auto first = std::ranges::find_if(all, [](const GatheredCounts& counts) { return counts.indices != 0; });
  const std::size_t width = first == all.end() ? 0 : first->values / first->indices;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const auto [indices, values] = all[rank];
    if (values == indices * width && (width != 0 || indices == 0)) continue;
    throw ConfigError{text("gather_in_order needs the same number of values for every index, but replica ", rank,
                           " has ", counted(values, "value"), " for ", indices, indices == 1 ? " index" : " indices",
                           width == 0 ? "" : text(", and not ", width, " for each"), "; leave out any padding")};
  }
  return width;
}

std::vector<std::size_t> argsort(std::span<const std::size_t> indices) {
  std::vector<std::size_t> places(indices.size());
  std::iota(places.begin(), places.end(), std::size_t{0});
  std::sort(places.begin(), places.end(), [&](std::size_t one, std::size_t other) {
    return indices[one] != indices[other] ? indices[one] < indices[other] : one < other;
  });
  return places;
}

void refuse_weights(int replicas) {
  throw ConfigError{
      text("weighted_mean was given a weight that is negative or not finite, on ", counted(replicas, "replica"))};
}

}  // namespace lockstep::detail
