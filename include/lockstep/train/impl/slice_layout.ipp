// The bodies of train/detail/state/slice_layout.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <utility>

namespace lockstep::detail {

std::string shape_text(std::span<const std::size_t> shape) {
  std::string out = "[";
  for (const std::size_t size : shape) out += text(out.size() == 1 ? "" : ", ", size);
  return out + "]";
}

std::optional<std::size_t> elements_in(std::span<const std::size_t> shape) {
  if (std::ranges::find(shape, 0U) != shape.end()) return 0;
  std::size_t total = 1;
  for (const std::size_t size : shape) {
    if (size > kMaxElements / total) return std::nullopt;
    total *= size;
  }
  return total;
}

SliceLayout SliceLayout::empty_in(std::vector<std::size_t> shape) {
  const std::optional<std::size_t> total = elements_in(shape);
  if (!total) throw ConfigError{text("the shape ", shape_text(shape), " has more than 2^56 elements")};
  return {.shape = std::move(shape), .total = *total};
}

SliceLayout SliceLayout::whole(std::vector<std::size_t> shape) {
  SliceLayout layout = empty_in(std::move(shape));
  layout.held = layout.total;
  layout.runs.push_back({.count = layout.total});
  return layout;
}

Shard SliceLayout::run(std::size_t index) const {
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

}  // namespace lockstep::detail
