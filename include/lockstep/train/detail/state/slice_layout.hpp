// Shapes, and where the elements of a slice lie in its global tensor.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/request.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

inline constexpr std::size_t kMaxAxes = 64;
inline constexpr std::size_t kMaxElements = std::size_t{1} << 56U;

/// "[784, 256]".
[[nodiscard]] LOCKSTEP_DECL std::string shape_text(std::span<const std::size_t> shape);

/// Nothing if there are more than `kMaxElements`.
[[nodiscard]] LOCKSTEP_DECL std::optional<std::size_t> elements_in(std::span<const std::size_t> shape);

/// The data of a `Slice`. It is a box if it has `start` and `count`, and otherwise a list of runs.
struct SliceLayout {
  std::vector<std::size_t> shape{};
  std::size_t total = 0;  ///< The elements of the global tensor.
  std::size_t held = 0;   ///< Those in the slice.
  std::vector<std::size_t> start{};
  std::vector<std::size_t> count{};
  std::vector<Shard> runs{};

  [[nodiscard]] LOCKSTEP_DECL static SliceLayout empty_in(std::vector<std::size_t> shape);
  [[nodiscard]] LOCKSTEP_DECL static SliceLayout whole(std::vector<std::size_t> shape);

  [[nodiscard]] bool is_box() const noexcept { return !start.empty(); }

  /// Run `index` of contiguous elements, in the global tensor's row-major order. It must exist.
  [[nodiscard]] LOCKSTEP_DECL Shard run(std::size_t index) const;

  /// The start and the count along each axis of a box, or those of each run. Empty if the slice is.
  [[nodiscard]] LOCKSTEP_DECL std::vector<std::size_t> bounds() const;

  /// The slice of the same tensor and kind that has those `bounds`.
  [[nodiscard]] LOCKSTEP_DECL SliceLayout with_bounds(std::span<const std::size_t> bounds) const;
};

/// Neighbouring elements that two slices both have, and where they start among each one's own.
struct CommonRun {
  std::size_t in_one, in_other, count;
};

[[nodiscard]] LOCKSTEP_DECL std::vector<CommonRun> common_runs(const SliceLayout& one, const SliceLayout& other);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/slice_layout.ipp>
#endif
