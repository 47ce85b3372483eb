// How near one word is to another, to tell a misspelling.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/config.hpp>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// How many letters must be added, dropped, replaced or swapped with the next (the optimal string alignment distance).
[[nodiscard]] inline std::size_t edit_distance(std::string_view one, std::string_view other) {
  const std::size_t width = other.size() + 1;
  std::vector<std::size_t> rows(3 * width);
  const auto at = [&](std::size_t row, std::size_t column) -> std::size_t& { return rows[(row % 3 * width) + column]; };
  for (std::size_t row = 0; row <= one.size(); ++row) {
    for (std::size_t column = 0; column < width; ++column) {
      std::size_t least = row + column;
      if (row > 0 && column > 0) {
        least = std::min({at(row - 1, column) + 1, at(row, column - 1) + 1,
                          at(row - 1, column - 1) + (one[row - 1] == other[column - 1] ? 0U : 1U)});
      }
      if (row > 1 && column > 1 && one[row - 1] == other[column - 2] && one[row - 2] == other[column - 1]) {
        least = std::min(least, at(row - 2, column - 2) + 1);
      }
      at(row, column) = least;
    }
  }
  return at(one.size(), other.size());
}

}  // namespace lockstep::detail
