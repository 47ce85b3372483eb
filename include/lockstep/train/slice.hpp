// Which elements of a global tensor one replica holds.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

inline constexpr std::size_t kMostAxes = 64;
inline constexpr std::size_t kMostElements = std::size_t{1} << 56U;

/// Stands for a braced list, or a range, of any integers in a parameter: one for each axis.
class Axes {
 public:
  Axes() = default;
  Axes(std::initializer_list<Count> given) { assign(given); }
  template <std::ranges::input_range Values>
    requires std::integral<std::ranges::range_value_t<Values>>
  Axes(const Values& given) {  // NOLINT(google-explicit-constructor): converting is its purpose
    assign(given);
  }

  std::vector<std::size_t> values;

 private:
  void assign(const auto& given) {
    for (const Count value : given) {
      if (values.size() == kMostAxes) throw ConfigError{text("a tensor may have ", kMostAxes, " axes at most")};
      values.push_back(value.checked("a size along a tensor's axis", 0, kMostElements));
    }
  }
};

/// "[784, 256]".
[[nodiscard]] inline std::string shape_text(std::span<const std::size_t> shape) {
  std::string out = "[";
  for (const std::size_t size : shape) out += text(out.size() == 1 ? "" : ", ", size);
  return out + "]";
}

/// Nothing if there are more than `kMostElements`.
[[nodiscard]] inline std::optional<std::size_t> elements_in(std::span<const std::size_t> shape) {
  if (std::ranges::find(shape, 0U) != shape.end()) return 0;
  std::size_t total = 1;
  for (const std::size_t size : shape) {
    if (size > kMostElements / total) return std::nullopt;
    total *= size;
  }
  return total;
}

/// A `Slice`, open to the library. It is a box if it has `start` and `count`, and otherwise a list of runs.
struct Portion {
  std::vector<std::size_t> shape{};
  std::size_t total = 0;  ///< The elements of the global tensor.
  std::size_t held = 0;   ///< Those in the portion.
  std::vector<std::size_t> start{};
  std::vector<std::size_t> count{};
  std::vector<Shard> runs{};

  [[nodiscard]] static Portion empty_in(std::vector<std::size_t> shape) {
    const std::optional<std::size_t> total = elements_in(shape);
    if (!total) throw ConfigError{text("the shape ", shape_text(shape), " has more than 2^56 elements")};
    return {.shape = std::move(shape), .total = *total};
  }

  [[nodiscard]] static Portion whole(std::vector<std::size_t> shape) {
    Portion portion = empty_in(std::move(shape));
    portion.held = portion.total;
    portion.runs.push_back({.count = portion.total});
    return portion;
  }

  [[nodiscard]] bool is_box() const noexcept { return !start.empty(); }

  /// Run `index` of neighbouring elements, in the global tensor's row-major order. It must exist.
  [[nodiscard]] Shard run(std::size_t index) const {
    if (!is_box()) return runs[index];
    std::size_t axis = shape.size() - 1;
    std::size_t stride = 1;
    for (; axis > 0 && count[axis] == shape[axis]; --axis) stride *= shape[axis];
    Shard found{.offset = start[axis] * stride, .count = count[axis] * stride};
    while (axis-- > 0) {
      stride *= shape[axis + 1];
      found.offset += (start[axis] + (index % count[axis])) * stride;
      index /= count[axis];
    }
    return found;
  }
};

}  // namespace detail

/// The part of a row-major global tensor that one replica holds, for `TensorList::sliced`. Shapes are braced lists or
/// ranges of integers, with up to 64 axes and 2^56 elements. A slice may be empty.
class Slice {
 public:
  /// `count[a]` places from `start[a]` on, along each axis `a`, held as a row-major tensor of shape `count`.
  /// @throws ConfigError unless that lies within `shape`.
  [[nodiscard]] static Slice box(detail::Axes shape, detail::Axes start, detail::Axes count) {
    detail::Portion portion = detail::Portion::empty_in(std::move(shape.values));
    portion.start = std::move(start.values);
    portion.count = std::move(count.values);
    const std::size_t axes = portion.shape.size();
    bool fits = axes > 0 && portion.start.size() == axes && portion.count.size() == axes;
    for (std::size_t axis = 0; fits && axis < axes; ++axis) {
      fits = portion.start[axis] + portion.count[axis] <= portion.shape[axis];
    }
    if (!fits) {
      throw ConfigError{detail::text("a box of ", detail::shape_text(portion.count), " from ",
                                     detail::shape_text(portion.start), " is no part of a tensor of shape ",
                                     detail::shape_text(portion.shape))};
    }
    portion.held = detail::elements_in(portion.count).value_or(0);
    return Slice{std::move(portion)};
  }

  /// Runs of the tensor's elements, counted in row-major order, and held end to end.
  /// @throws ConfigError unless they lie within `shape`, each after the one before.
  [[nodiscard]] static Slice runs(detail::Axes shape, const std::vector<Shard>& runs) {
    detail::Portion portion = detail::Portion::empty_in(std::move(shape.values));
    std::size_t end = 0;
    for (const Shard run : runs) {
      if (run.count == 0) continue;
      if (run.offset < end || run.offset > portion.total || run.count > portion.total - run.offset) {
        throw ConfigError{detail::text("a slice's run of ", run.count, " elements from ", run.offset, " must start at ",
                                       end, " or later, and end within the tensor's ", portion.total)};
      }
      end = run.offset + run.count;
      portion.held += run.count;
      portion.runs.push_back(run);
    }
    return Slice{std::move(portion)};
  }

 private:
  friend class TensorList;
  explicit Slice(detail::Portion portion) : portion_{std::move(portion)} {}

  detail::Portion portion_;
};

}  // namespace lockstep
