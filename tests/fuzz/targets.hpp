// The fuzz targets. Each aborts if an input breaks a promise.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace lockstep::fuzz {

void frames(std::string_view input);
void handshake(std::string_view input);
void cluster(std::string_view input);
void node_list(std::string_view input);
void tfrecord(std::string_view input);
void checkpoint(std::string_view input);
void example(std::string_view input);
void planted(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "broken promise: %s\n", promise));
  std::abort();
}

/// The parts of `input` between the `separator`s, without the empty ones.
[[nodiscard]] inline std::vector<std::string_view> split(std::string_view input, char separator) {
  std::vector<std::string_view> parts;
  while (!input.empty()) {
    const std::string_view part = input.substr(0, input.find(separator));
    if (!part.empty()) parts.push_back(part);
    input.remove_prefix(part.empty() ? 1 : part.size());
  }
  return parts;
}

}  // namespace lockstep::fuzz
