// The bodies of core/call_group.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/call_group.hpp>
#include <utility>

namespace lockstep {

void CallGroup::require_unlisted(const Request& memory, bool is_written) const {
  const auto require_apart = [&](const Request& earlier, const auto&... what) {
    if (!detail::overlap(earlier, memory)) return;
    throw ConfigError{detail::text("call ", requests_.size() + messages_.size() + all_to_alls_.size() + 1,
                                   " of a group overlaps the memory of ", what...,
                                   "; list a shared tensor once, or start two groups")};
  };
  const bool is_mixed = !messages_.empty() || !all_to_alls_.empty();
  for (std::size_t earlier = 0; earlier < requests_.size(); ++earlier) {
    require_apart(requests_[earlier], is_mixed ? "collective " : "call ", earlier + 1);
  }
  for (const detail::PointToPoint& message : messages_) {
    if (is_written || !message.is_send()) require_apart(message.memory(), message.is_send() ? "a send" : "a receive");
  }
  for (const detail::AllToAll& call : all_to_alls_) {
    if (is_written) require_apart(call.source.whole.memory(), "an all_to_all");
    require_apart(call.result.whole.memory(), "an all_to_all");
  }
}

void CallGroup::append(const Request& request, bool is_on_device) {
  require_unlisted(request, true);
  requests_.push_back(request);
  has_device_memory_ |= is_on_device;
}

void CallGroup::append(const detail::PointToPoint& message, bool is_on_device) {
  require_unlisted(message.memory(), !message.is_send());
  messages_.push_back(message);
  has_device_memory_ |= is_on_device;
}

void CallGroup::append(detail::AllToAll call, bool is_on_device) {
  require_unlisted(call.source.whole.memory(), false);
  require_unlisted(call.result.whole.memory(), true);
  all_to_alls_.push_back(std::move(call));
  has_device_memory_ |= is_on_device;
}

}  // namespace lockstep
