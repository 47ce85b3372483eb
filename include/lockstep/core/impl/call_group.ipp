// The bodies of core/call_group.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/call_group.hpp>

namespace lockstep {

namespace detail {

bool overlap(const Request& one, const Request& other) noexcept {
  const auto start = [](const Request& request) { return reinterpret_cast<std::uintptr_t>(request.data); };
  const auto end = [&](const Request& request) { return start(request) + (request.count * size_of(request.type)); };
  return std::max(start(one), start(other)) < std::min(end(one), end(other));
}

}  // namespace detail

void CallGroup::append(const Request& request, bool is_on_device) {
  for (std::size_t earlier = 0; earlier < requests_.size(); ++earlier) {
    if (!detail::overlap(requests_[earlier], request)) continue;
    throw ConfigError{detail::text("call ", requests_.size() + 1, " of a group overlaps the memory of call ",
                                   earlier + 1, "; list a shared tensor once, or start two groups")};
  }
  requests_.push_back(request);
  has_device_memory_ |= is_on_device;
}

}  // namespace lockstep
