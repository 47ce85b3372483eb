// Asking the trainer for its replicas' own bytes, and giving them back.
#pragma once

#include <cstddef>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/differences.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::detail {

/// For one name, from all replicas.
inline constexpr std::size_t kMostOwnBytes = std::size_t{256} << 20U;

/// By name, and then by rank.
using OwnBytesOfAll = std::map<std::string, std::vector<std::string>>;

/// Collective.
[[nodiscard]] inline OwnBytesOfAll gather_own_bytes(const StateCore& state, Purpose purpose) {
  OwnBytesOfAll all;
  if (state.listing.own.empty()) return all;
  state.peers.together(purpose, [&] {
    for (const auto& [name, own] : state.listing.own) all[name] = {own.access.save()};
  });
  for (auto& [name, saved] : all)
    saved = state.peers.gather(saved.front(), kMostOwnBytes, "bytes of " + name_in_quotes(name));
  return all;
}

inline void restore_own_bytes(const StateCore& state, const OwnBytesOfAll& all) {
  for (const auto& [name, own] : state.listing.own) {
    const std::vector<std::string>& saved = all.at(name);
    saved.size() == state.peers.size() ? own.access.restore(saved[state.peers.rank()]) : own.access.on_resize(saved);
  }
}

}  // namespace lockstep::detail
