// The bodies of train/detail/watched_span.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/watched_span.hpp>

namespace lockstep::detail {

std::vector<RawSpan> as_given(std::span<const WatchedSpan> tensors) {
  std::vector<RawSpan> spans;
  spans.reserve(tensors.size());
  for (const WatchedSpan& tensor : tensors) spans.push_back(tensor.given());
  return spans;
}

void require_unmoved(std::span<const WatchedSpan> tensors, std::size_t first, const char* what) {
  for (std::size_t index = first; const WatchedSpan& tensor : tensors) {
    const RawSpan now = tensor.now();
    if (now != tensor.given() && now.count + tensor.given().count != 0) {
      throw ConfigError{
          text("tensor ", index, " of ", what, " is no longer where it was: its container has been ",
               "swapped, assigned, moved or resized. Copy new values into it, as with std::ranges::copy")};
    }
    ++index;
  }
}

}  // namespace lockstep::detail
