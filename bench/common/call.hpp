// The calls that are timed, and the memory that each works on.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/reduction.hpp"

namespace bench {

enum class Kind : std::uint8_t { all_reduce, all_gather, broadcast, reduce_scatter, all_to_all, send_receive };

struct Collective {
  std::string_view name;
  Kind kind;

  [[nodiscard]] constexpr bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }

  /// Whether its buffer is made of an equal part for each rank.
  [[nodiscard]] constexpr bool has_parts() const {
    return kind == Kind::all_gather || kind == Kind::reduce_scatter || kind == Kind::all_to_all;
  }
};

inline constexpr Collective kAllReduce{"all_reduce", Kind::all_reduce};

inline constexpr std::array kCollectives{kAllReduce,
                                         Collective{"all_gather", Kind::all_gather},
                                         Collective{"broadcast", Kind::broadcast},
                                         Collective{"reduce_scatter", Kind::reduce_scatter},
                                         Collective{"all_to_all", Kind::all_to_all},
                                         Collective{"send_receive", Kind::send_receive}};

/// One collective on one buffer.
struct Call {
  Collective collective = kAllReduce;
  Reduction reduction{};
  int ranks = 1;
  std::size_t bytes = 0;  ///< Of each rank's whole buffer.

  /// The call for `size` bytes, rounded down to whole elements and equal parts; but a part has at least one element.
  [[nodiscard]] static Call of(const Collective& collective, const Reduction& reduction, int ranks, std::size_t size) {
    const std::size_t unit = reduction.datatype.size() * (collective.has_parts() ? static_cast<std::size_t>(ranks) : 1);
    return {collective, reduction, ranks, std::max(size - (size % unit), collective.has_parts() ? unit : 0)};
  }

  [[nodiscard]] std::size_t part_bytes() const { return bytes / static_cast<std::size_t>(ranks); }

  /// The buffer, and after it the room for a result that is not in place.
  [[nodiscard]] std::size_t memory_bytes() const {
    if (collective.kind == Kind::reduce_scatter) return bytes + part_bytes();
    return collective.kind == Kind::all_to_all || collective.kind == Kind::send_receive ? 2 * bytes : bytes;
  }
};

/// Ranks make round trips in pairs. The last of an odd number gets itself.
[[nodiscard]] constexpr int partner_of(int rank, int ranks) { return std::min(rank ^ 1, ranks - 1); }

}  // namespace bench
