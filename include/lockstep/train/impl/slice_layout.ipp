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

std::vector<std::size_t> SliceLayout::bounds() const {
  std::vector<std::size_t> all;
  for (const Shard each : runs) all.insert(all.end(), {each.offset, each.count});
  for (std::size_t axis = 0; held != 0 && axis < start.size(); ++axis)
    all.insert(all.end(), {start[axis], count[axis]});
  return all;
}

SliceLayout SliceLayout::with_bounds(std::span<const std::size_t> bounds) const {
  SliceLayout other{.shape = shape, .total = total};
  for (std::size_t at = 0; at < bounds.size(); at += 2) {
    if (is_box()) {
      other.start.push_back(bounds[at]);
      other.count.push_back(bounds[at + 1]);
    } else {
      other.runs.push_back({bounds[at], bounds[at + 1]});
      other.held += bounds[at + 1];
    }
  }
  if (other.is_box()) other.held = elements_in(other.count).value_or(0);
  return other;
}

std::vector<CommonRun> common_runs(const SliceLayout& one, const SliceLayout& other) {
  struct RunCursor {
    const SliceLayout* layout;
    std::size_t next_run = 0;
    std::size_t place = 0;
    Shard rest{};

    bool has_more() {
      if (rest.count == 0 && place < layout->held) rest = layout->run(next_run++);
      return rest.count != 0;
    }
    void skip(std::size_t most) {
      const std::size_t count = std::min(most, rest.count);
      rest = {rest.offset + count, rest.count - count};
      place += count;
    }
  };
  std::vector<CommonRun> common;
  for (RunCursor first{&one}, second{&other}; first.has_more() && second.has_more();) {
    if (first.rest.offset < second.rest.offset) {
      first.skip(second.rest.offset - first.rest.offset);
    } else if (second.rest.offset < first.rest.offset) {
      second.skip(first.rest.offset - second.rest.offset);
    } else {
      common.push_back({first.place, second.place, std::min(first.rest.count, second.rest.count)});
      first.skip(common.back().count);
      second.skip(common.back().count);
    }
  }
  return common;
}

}  // namespace lockstep::detail
