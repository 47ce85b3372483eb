// All of a state but its sliced tensors as one run of bytes, which never leaves the job.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/data/detail/position_fields.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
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

/// The start of a snapshot. The own bytes follow it, by name and then by rank, and then the replicated tensors.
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

/// Tells states apart whose commits do not fit each other.
[[nodiscard]] inline std::uint64_t snapshot_layout(const Listing& listing) {
  std::string all = std::to_string(layout_digest(listing));
  for (const auto& entry : listing.tensors) {
    for (const WeightRun& run : entry.second.order) all += text(" ", run.count, " ", run.is_listed ? run.name : "");
  }
  return digest_of(std::as_bytes(std::span{all}));
}

/// That of the state that has made `snapshot`; 0 if there is none.
[[nodiscard]] inline std::uint64_t layout_of(std::span<const std::byte> snapshot) {
  std::string_view unread{reinterpret_cast<const char*>(snapshot.data()), snapshot.size()};
  SnapshotHeader header;
  return decode_from(unread, header) ? header.layout : 0;
}

/// In the order of a snapshot.
[[nodiscard]] inline std::vector<const ListedTensor*> replicated_tensors(const Listing& listing) {
  std::vector<const ListedTensor*> replicated;
  for (const auto& entry : listing.tensors) {
    if (!entry.second.is_sliced) replicated.push_back(&entry.second);
  }
  return replicated;
}

/// Collective: all of a snapshot that comes before the tensors, on each worker's first replica.
[[nodiscard]] inline std::string gather_snapshot_head(const StateCore& state, const Restored& progress,
                                                      const OwnValues& own, const StateDigests& digests) {
  SnapshotHeader header{progress, snapshot_layout(state.listing), state.lineage, state.replica.size()};
  std::size_t own_bytes = 0;
  for (const auto& entry : own) {
    OwnSizes& sizes = header.own.emplace_back(OwnSizes{entry.first, {}});
    for (std::size_t rank = 0; rank < state.replica.size(); ++rank)
      own_bytes += sizes.by_rank.emplace_back(digests.on(rank, entry.first).bytes);
  }
  const bool keeps = state.replica.local_rank() == 0;
  std::string head = encode(header);
  if (keeps) head.reserve(head.size() + own_bytes);
  const auto append = [&](std::span<const std::byte> bytes) {
    if (keeps) head.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  WindowedTransfer transfer{state, Purpose::commit};
  for (const OwnSizes& sizes : header.own) {
    for (std::size_t rank = 0; rank < sizes.by_rank.size(); ++rank) {
      transfer.send(rank, transfer.everyone(), sizes.by_rank[rank], own.at(sizes.name).bytes(), append);
    }
  }
  return head;
}

inline void write_snapshot(const StateCore& state, std::string_view head, std::vector<std::byte>& into) {
  const std::vector<const ListedTensor*> tensors = replicated_tensors(state.listing);
  std::size_t bytes = head.size();
  for (const ListedTensor* const tensor : tensors) bytes += tensor->held_bytes();
  into.reserve(bytes);  // exactly, where resizing might double it
  into.resize(bytes);

  std::span<std::byte> rest = into;
  const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
  std::ranges::copy(std::as_bytes(std::span{head}), next(head.size()).begin());
  for (const ListedTensor* const tensor : tensors) state.memory.read(*tensor, 0, next(tensor->held_bytes()));
}

/// Collective: returns the snapshot of `root`, which has `bytes`, on the replicas that are `behind`. Those are not sent
/// a tensor that their state has already. `own` is the worker's snapshot.
[[nodiscard]] inline std::vector<std::byte> pass_snapshot(const StateCore& state, std::span<const std::byte> own,
                                                          std::size_t root, std::size_t bytes, bool is_behind) {
  const ErasedReplica& replica = state.replica;
  const std::vector<const ListedTensor*> tensors = replicated_tensors(state.listing);
  std::vector<Shard> sections(tensors.size() + 1);  // the tensors, and last the head
  std::size_t start = bytes;
  for (std::size_t index = tensors.size(); index-- > 0; start -= sections[index].count)
    sections[index] = {start - tensors[index]->held_bytes(), tensors[index]->held_bytes()};
  sections.back() = {0, start};

  std::vector<std::byte> received(is_behind ? bytes : 0);
  std::vector<std::uint32_t> checksums(tensors.size());
  state.memory.synchronize();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto [offset, count] = sections[index];
    if (replica.rank() == root) checksums[index] = crc32c(own.subspan(offset, count));
    if (!is_behind) continue;
    state.memory.read(*tensors[index], 0, std::span{received}.subspan(offset, count));
    checksums[index] = crc32c(std::span{received}.subspan(offset, count));
  }
  const std::vector<std::uint32_t> expected = share_encoded(replica, checksums, root, Purpose::resume);
  std::vector<std::uint8_t> lacks(sections.size(), is_behind ? 1 : 0);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (checksums[index] == expected[index]) lacks[index] = 0;
  }

  WindowedTransfer transfer{state, Purpose::resume};
  for (std::size_t index = 0; const Ranks& lacking : gather_flags(replica, lacks, Purpose::resume)) {
    Shard rest = sections[index++];
    transfer.send(root, lacking, rest.count, replica.rank() == root ? own.subspan(rest.offset) : own.first(0),
                  [&](std::span<const std::byte> window) {
                    std::copy_n(window.data(), window.size(), received.data() + rest.offset);
                    rest.offset += window.size();
                  });
  }
  return received;
}

/// Sets the state from a snapshot of its layout.
[[nodiscard]] inline Restored read_snapshot(const StateCore& state, std::span<const std::byte> snapshot) {
  std::string_view unread{reinterpret_cast<const char*>(snapshot.data()), snapshot.size()};
  SnapshotHeader header;
  static_cast<void>(decode_from(unread, header));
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
  for (const ListedTensor* const tensor : replicated_tensors(state.listing))
    state.memory.write(*tensor, 0, next(tensor->held_bytes()));
  targets.call_hooks();
  state.lineage = header.lineage;
  return header.progress;
}

}  // namespace lockstep::detail
