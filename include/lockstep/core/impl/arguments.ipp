// The bodies of core/detail/arguments.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep::detail {

bool overlap(const Request& one, const Request& other) noexcept {
  const auto start = [](const Request& request) { return reinterpret_cast<std::uintptr_t>(request.data); };
  const auto end = [&](const Request& request) { return start(request) + (request.count * size_of(request.type)); };
  return std::max(start(one), start(other)) < std::min(end(one), end(other));
}

void require_root(int root, int replicas) {
  if (root < 0 || root >= replicas) {
    throw ConfigError{text("the root is ", root, ", but the ranks are 0 to ", replicas - 1)};
  }
}

void require_same_length(std::string_view call, std::size_t from, std::size_t to) {
  if (from != to) throw ConfigError{text(call, " was given ", from, " elements to read and room for ", to)};
}

void require_apart_or_same(std::string_view call, const void* from, std::size_t from_bytes, const void* to,
                           std::size_t to_bytes) {
  const Request source{.data = const_cast<void*>(from), .count = from_bytes};
  const Request target{.data = const_cast<void*>(to), .count = to_bytes};
  if (!overlap(source, target) || (from == to && from_bytes == to_bytes)) return;
  throw ConfigError{text("the source and the result of ", call, " overlap; give the result a buffer of its own")};
}

}  // namespace lockstep::detail
