// The bodies of core/detail/point_to_point.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/error.hpp>
#include <string_view>

namespace lockstep::detail {

inline void require_parts(const AllToAll& call, const AllToAll::Side& side, std::string_view name,
                          std::size_t replicas) {
  const std::size_t objects = side.whole.count / call.units;
  if (call.is_even) {
    if (objects % replicas == 0) return;
    throw ConfigError{text("all_to_all cannot cut a ", name, " of ", counted(objects, "element"), " into ", replicas,
                           " equal parts; give it the counts, or use all_to_all_uneven")};
  }
  if (side.counts.size() != replicas) {
    throw ConfigError{text("all_to_all needs a count for each of ", counted(replicas, "replica"), ", but has ",
                           side.counts.size(), " for its ", name)};
  }
  std::size_t left = objects;
  for (std::size_t peer = 0; peer < replicas; ++peer) {
    if (side.counts[peer] > left || (peer + 1 == replicas && side.counts[peer] != left)) {
      throw ConfigError{
          text("the counts of all_to_all do not add up to the ", counted(objects, "element"), " of its ", name)};
    }
    left -= side.counts[peer];
  }
}

void AllToAll::require_source(std::size_t replicas) const { require_parts(*this, source, "source", replicas); }

void AllToAll::require_valid(std::size_t replicas) const {
  require_separate(source.whole, result.whole, "all_to_all");
  if (is_even) require_same_length("all_to_all", source.whole.count / units, result.whole.count / units);
  require_source(replicas);
  require_parts(*this, result, "result", replicas);
}

std::vector<PointToPoint> AllToAll::messages(std::size_t replicas) const {
  std::vector<PointToPoint> parts;
  parts.reserve(2 * replicas);
  for (const Side* const side : {&source, &result}) {
    auto* next = static_cast<std::byte*>(side->whole.data);
    for (std::size_t peer = 0; peer < replicas; ++peer) {
      PointToPoint& part = parts.emplace_back(side->whole);
      part.peer = static_cast<int>(peer);
      part.data = next;
      part.count = is_even ? side->whole.count / replicas : side->counts[peer] * units;
      next += part.bytes();
    }
  }
  return parts;
}

std::vector<LocalCopy> local_copies(std::span<const PointToPoint> messages, int rank, int replicas) {
  std::vector<const PointToPoint*> sends;
  std::vector<const PointToPoint*> receives;
  for (const PointToPoint& message : messages) {
    if (message.peer != nobody && (message.peer < 0 || message.peer >= replicas)) {
      throw ConfigError{text("replica ", rank, " cannot ", message.is_send() ? "send to " : "receive from ",
                             message.peer, ": the ranks are 0 to ", replicas - 1,
                             ". For no peer, pass lockstep::nobody")};
    }
    if (message.peer == rank) (message.is_send() ? sends : receives).push_back(&message);
  }
  const auto match = [](const PointToPoint* one, const PointToPoint* other) {
    return one->count == other->count && one->type == other->type;
  };
  if (!std::ranges::equal(sends, receives, match)) {
    throw ConfigError{text("replica ", rank,
                           " has a message to or from itself whose other end is not in the same call, "
                           "with the same type and count; use send_receive, or one CallGroup")};
  }
  std::vector<LocalCopy> copies(sends.size());
  for (std::size_t index = 0; index < sends.size(); ++index) {
    copies[index] = {sends[index]->data, receives[index]->data, sends[index]->bytes()};
  }
  return copies;
}

void require_separate(const PointToPoint& source, const PointToPoint& result, const char* call) {
  if (!overlap(source.memory(), result.memory())) return;
  throw ConfigError{text("the source and the result of ", call, " overlap; give the result a buffer of its own")};
}

}  // namespace lockstep::detail
