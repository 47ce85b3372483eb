// The bodies of train/slice.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/slice.hpp>
#include <utility>

namespace lockstep {

Axes::Axes(std::initializer_list<Count> given) {
  for (const Count value : given) append(value);
}

void Axes::append(Count value) {
  if (values.size() == detail::kMaxAxes)
    throw ConfigError{detail::text("a tensor may have ", detail::kMaxAxes, " axes at most")};
  values.push_back(value.checked("a size along a tensor's axis", 0, detail::kMaxElements));
}

Slice::Slice(detail::SliceLayout layout) : layout_{std::move(layout)} {}

Slice Slice::box(Axes shape, Axes start, Axes count) {
  detail::SliceLayout layout = detail::SliceLayout::empty_in(std::move(shape.values));
  layout.start = std::move(start.values);
  layout.count = std::move(count.values);
  const std::size_t axes = layout.shape.size();
  bool fits = axes > 0 && layout.start.size() == axes && layout.count.size() == axes;
  for (std::size_t axis = 0; fits && axis < axes; ++axis) {
    fits = layout.start[axis] + layout.count[axis] <= layout.shape[axis];
  }
  if (!fits) {
    throw ConfigError{detail::text("a box of ", detail::shape_text(layout.count), " from ",
                                   detail::shape_text(layout.start), " is no part of a tensor of shape ",
                                   detail::shape_text(layout.shape))};
  }
  layout.held = detail::elements_in(layout.count).value_or(0);
  return Slice{std::move(layout)};
}

Slice Slice::runs(Axes shape, const std::vector<Shard>& runs) {
  detail::SliceLayout layout = detail::SliceLayout::empty_in(std::move(shape.values));
  std::size_t end = 0;
  for (const Shard run : runs) {
    if (run.count == 0) continue;
    if (run.offset < end || run.offset > layout.total || run.count > layout.total - run.offset) {
      throw ConfigError{detail::text("a slice's run of ", run.count, " elements from ", run.offset, " must start at ",
                                     end, " or later, and end within the tensor's ", layout.total)};
    }
    end = run.offset + run.count;
    layout.held += run.count;
    layout.runs.push_back(run);
  }
  return Slice{std::move(layout)};
}

}  // namespace lockstep
