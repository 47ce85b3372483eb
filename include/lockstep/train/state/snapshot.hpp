// A state of replicated tensors as one run of bytes, which never leaves the job.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/layout_check.hpp>
#include <lockstep/train/state/own_bytes.hpp>
#include <lockstep/train/state/place.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The tensors follow it, and then the own bytes of each name and replica, each after its length.
struct SnapshotHead {
  Restored place;
  std::uint64_t replicas;
  std::uint64_t layout;
  std::uint64_t origin;
};

[[nodiscard]] inline std::uint64_t layout_digest(const Listing& listing) {
  std::vector<unsigned char> all;
  for (const auto& [name, kind] : describe_listing(listing)) {
    for (const std::string* const part : {&name, &kind})
      all.insert(all.end(), part->c_str(), part->c_str() + part->size() + 1);
  }
  return digest_of(all);
}

inline void write_snapshot(const StateCore& state, const Restored& place, const OwnBytesOfAll& own,
                           std::vector<std::byte>& into) {
  const SnapshotHead head{
      .place = place, .replicas = state.peers.size(), .layout = layout_digest(state.listing), .origin = state.origin};
  std::size_t bytes = sizeof head;
  for (const auto& entry : state.listing.tensors) bytes += entry.second.held_bytes();
  for (const auto& entry : own) {
    for (const std::string& saved : entry.second) bytes += sizeof(std::size_t) + saved.size();
  }
  into.reserve(bytes);  // exactly, where resizing might double it
  into.resize(bytes);

  std::span<std::byte> rest = into;
  const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  const auto put = [&](auto values) { std::ranges::copy(std::as_bytes(values), next(values.size_bytes()).begin()); };
  put(std::span{&head, 1});
  for (const auto& entry : state.listing.tensors) state.peers.read(entry.second, 0, next(entry.second.held_bytes()));
  for (const auto& entry : own) {
    for (const std::string& saved : entry.second) {
      const std::size_t length = saved.size();
      put(std::span{&length, 1});
      put(std::span{saved});
    }
  }
}

/// @throws ConfigError if it is of other tensors.
[[nodiscard]] inline Restored read_snapshot(const StateCore& state, std::span<const std::byte> rest) {
  const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  const auto take = [&](auto values) {
    std::ranges::copy(next(values.size_bytes()), std::as_writable_bytes(values).begin());
  };
  SnapshotHead head{};
  take(std::span{&head, 1});
  if (head.layout != layout_digest(state.listing)) {
    throw ConfigError{"the last commit is of other tensors. Every group of an elastic job must list the same ones"};
  }
  state.peers.synchronize();
  for (const auto& entry : state.listing.tensors) state.peers.write(entry.second, 0, next(entry.second.held_bytes()));
  OwnBytesOfAll own;
  for (const auto& entry : state.listing.own) {
    for (std::string& saved : own[entry.first] = std::vector<std::string>(head.replicas)) {
      std::size_t length = 0;
      take(std::span{&length, 1});
      saved.resize(length);
      take(std::span{saved});
    }
  }
  restore_own_bytes(state, own);
  state.origin = head.origin;
  return head.place;
}

}  // namespace lockstep::detail
