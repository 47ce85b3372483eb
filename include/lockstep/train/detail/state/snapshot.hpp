// A state of replicated tensors as one run of bytes, which never leaves the job.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/position_fields.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/layout_check.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <lockstep/train/state/place.hpp>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The start of a snapshot. The own bytes follow it, by name and then by rank, and then the tensors, as in memory.
struct SnapshotHeader {
  Restored progress{};
  std::uint64_t layout = 0;
  Lineage lineage{};
  std::uint64_t replicas = 0;
  std::vector<OwnSizes> own{};
};

inline auto fields(SnapshotHeader& m) {
  return std::tuple_cat(std::tie(m.layout, m.lineage, m.replicas, m.own, m.progress.step), fields(m.progress.position));
}

/// Collective: all of a snapshot that comes before the tensors, on each worker's first replica.
[[nodiscard]] inline std::string gather_snapshot_head(const StateCore& state, const Restored& progress,
                                                      const OwnValues& own, const StateDigests& digests) {
  SnapshotHeader header{progress, layout_digest(state.listing), state.lineage, state.replica.size()};
  std::size_t own_bytes = 0;
  for (const auto& entry : own) {
    OwnSizes& sizes = header.own.emplace_back(OwnSizes{entry.first, {}});
    for (std::size_t rank = 0; rank < state.replica.size(); ++rank)
      own_bytes += sizes.by_rank.emplace_back(digests.on(rank, entry.first).bytes);
  }
  const bool keeps = state.replica.local_rank() == 0;
  std::string head = encode(header);
  if (keeps) head.reserve(head.size() + own_bytes);
  WindowedTransfer transfer{state, Purpose::commit};
  for (const OwnSizes& sizes : header.own) {
    for (std::size_t rank = 0; rank < sizes.by_rank.size(); ++rank) {
      transfer.broadcast(rank, sizes.by_rank[rank], own.at(sizes.name).bytes(), [&](std::span<const std::byte> bytes) {
        if (keeps) head.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      });
    }
  }
  return head;
}

inline void write_snapshot(const StateCore& state, std::string_view head, std::vector<std::byte>& into) {
  std::size_t bytes = head.size();
  for (const auto& entry : state.listing.tensors) bytes += entry.second.held_bytes();
  into.reserve(bytes);  // exactly, where resizing might double it
  into.resize(bytes);

  std::span<std::byte> rest = into;
  const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  std::ranges::copy(std::as_bytes(std::span{head}), next(head.size()).begin());
  for (const auto& entry : state.listing.tensors) state.memory.read(entry.second, 0, next(entry.second.held_bytes()));
}

/// @throws ConfigError if it is of other tensors.
[[nodiscard]] inline Restored read_snapshot(const StateCore& state, std::span<const std::byte> snapshot) {
  std::string_view unread{reinterpret_cast<const char*>(snapshot.data()), snapshot.size()};
  SnapshotHeader header;
  if (!decode_from(unread, header) || header.layout != layout_digest(state.listing)) {
    throw ConfigError{"the last commit is of other tensors. Every group of an elastic job must list the same ones"};
  }
  state.require_listed_sizes();
  OwnTargets targets{state, header.own, header.progress.step};

  std::span<const std::byte> rest = snapshot.last(unread.size());
  const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  for (const OwnSizes& sizes : header.own) {
    for (std::size_t rank = 0; rank < sizes.by_rank.size(); ++rank) {
      const std::span<std::byte> target = targets.of(sizes, rank);
      std::copy_n(next(sizes.by_rank[rank]).data(), target.size(), target.data());
    }
  }
  state.memory.synchronize();
  for (const auto& entry : state.listing.tensors) state.memory.write(entry.second, 0, next(entry.second.held_bytes()));
  targets.call_hooks();
  state.lineage = header.lineage;
  return header.progress;
}

}  // namespace lockstep::detail
