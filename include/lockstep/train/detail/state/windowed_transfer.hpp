// Moving tensors between the replicas and one replica's files, a window at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// In ascending order.
using Ranks = std::vector<std::size_t>;

/// Collective: for each of the flags `own`, the replicas on which it is not zero.
[[nodiscard]] inline std::vector<Ranks> gather_flags(const ErasedReplica& replica, const std::vector<std::uint8_t>& own,
                                                     Purpose purpose) {
  std::vector<Ranks> ranks(own.size());
  for (std::size_t rank = 0; const auto& flags : gather_encoded(replica, own, purpose)) {
    for (std::size_t index = 0; index < flags.size(); ++index) {
      if (flags[index] != 0) ranks[index].push_back(rank);
    }
    ++rank;
  }
  return ranks;
}

/// A position in a slice, which advances as windows pass over the global tensor. All offsets are in bytes.
class SliceCursor {
 public:
  SliceCursor(const SliceLayout& layout, std::size_t element_bytes) : layout_{&layout}, unit_{element_bytes} {}
  explicit SliceCursor(const ListedTensor& tensor) : SliceCursor{tensor.layout, tensor.element_bytes()} {}

  /// How much of the slice lies before the next window.
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }

  /// Calls `visit(offset in the window, offset from offset(), bytes)` for each run in `window`, and returns their sum.
  std::size_t advance(Shard window, const auto& visit) {
    const std::size_t end = window.offset + window.count;
    std::size_t taken = 0;
    while (offset_ + taken < layout_->held * unit_) {
      if (rest_.count == 0) {
        const Shard run = layout_->run(next_run_++);
        rest_ = {.offset = run.offset * unit_, .count = run.count * unit_};
      }
      if (rest_.offset >= end) break;
      const std::size_t bytes = std::min(rest_.count, end - rest_.offset);
      visit(rest_.offset - window.offset, taken, bytes);
      rest_ = {.offset = rest_.offset + bytes, .count = rest_.count - bytes};
      taken += bytes;
    }
    offset_ += taken;
    return taken;
  }

  /// Advances, and copies the slice's part of `bytes`, which are those of `window`, to `into`. Returns its length.
  std::size_t extract(Shard window, std::span<const std::byte> bytes, std::byte* into) {
    return advance(window, [&](std::size_t from, std::size_t to, std::size_t count) {
      std::copy_n(&bytes[from], count, into + to);
    });
  }

  /// What `advance` would return.
  [[nodiscard]] std::size_t held_in(Shard window) const {
    return SliceCursor{*this}.advance(window, [](std::size_t, std::size_t, std::size_t) {});
  }

 private:
  const SliceLayout* layout_;
  std::size_t unit_;
  std::size_t next_run_ = 0;
  Shard rest_;
  std::size_t offset_ = 0;
};

/// Gathers tensors to the chief and scatters them from any replica, through two small buffers whatever their size.
/// Bytes go only to the replicas that want them, unless the replica is a user's that has only collectives.
class WindowedTransfer {
 public:
  /// Large enough to hide a collective's latency, and small enough to stay in the cache until it is written.
  static constexpr std::size_t kBytes = std::size_t{1} << 20U;

  using Sink = FunctionRef<void(std::span<const std::byte>)>;
  /// Fills its span with the global tensor's bytes from an offset on.
  using Source = FunctionRef<void(std::size_t, std::span<std::byte>)>;

  WindowedTransfer(const StateCore& state, Purpose purpose)
      : replica_{&state.replica}, memory_{&state.memory}, purpose_{purpose} {}

  /// Gives `sink` the bytes that this replica holds.
  void read_held(const ListedTensor& tensor, Sink sink) {
    for_each_window(tensor.held_bytes(), [&](Shard window) { sink(held(tensor, window.offset, window.count)); });
  }

  /// Collective: gives the chief's `sink` the bytes of the global tensor.
  void gather(const ListedTensor& tensor, Sink sink) {
    if (!tensor.is_sliced || replica_->size() == 1) {
      if (replica_->is_chief()) read_held(tensor, sink);
      return;
    }
    SliceCursor cursor{tensor};
    for_each_window(tensor.total_bytes(), [&](Shard window) {
      const std::span<std::uint64_t> words = words_for(window.count);
      const auto bytes = std::as_writable_bytes(words);
      std::ranges::fill(words, 0U);
      if (tensor.first_holder == replica_->rank()) {
        const auto own = held(tensor, cursor.offset(), cursor.held_in(window));
        cursor.advance(window, [&](std::size_t to, std::size_t from, std::size_t count) {
          std::copy_n(&own[from], count, &bytes[to]);
        });
      }
      // Each byte is zero on all replicas but one, so an integer sum merges them bit for bit.
      Request merge = request_on(words, Collective::reduce);
      merge.purpose = purpose_;
      replica_->execute(merge);
      if (replica_->is_chief()) sink(bytes.first(window.count));
    });
  }

  /// Collective: gives every replica's `sink` the `count` bytes of the `source` on `root`.
  void broadcast(std::size_t root, std::size_t count, Source source, Sink sink) {
    for_each_window(count, [&](Shard window) {
      const std::span<std::byte> bytes = window_for(window.count);
      if (replica_->rank() == root) source(window.offset, bytes);
      replica_->broadcast(bytes, root, purpose_);
      sink(bytes);
    });
  }

  /// The same for the sinks of only the replicas `to`. Each passes a window on to the next, so no link carries two
  /// copies.
  void send(std::size_t root, const Ranks& to, std::size_t count, Source source, Sink sink) {
    const bool is_wanted = std::ranges::binary_search(to, replica_->rank());
    const auto deliver = [&](std::span<const std::byte> bytes) {
      if (is_wanted) sink(bytes);
    };
    std::vector<std::size_t> chain = to;
    std::erase(chain, root);
    if (!chain.empty() && (chain.size() + 1 == replica_->size() || !replica_->can_exchange()))
      return broadcast(root, count, source, deliver);
    if (to.empty()) return;
    if (!is_wanted && replica_->rank() != root)
      return for_each_window(count, [&](Shard window) { meet_if_due(window); });
    std::ranges::sort(chain, {}, [&](std::size_t rank) {
      return std::tuple{replica_->computer_of(rank) != replica_->computer_of(root), replica_->computer_of(rank), rank};
    });
    chain.insert(chain.begin(), root);
    relay(chain, count, source, deliver);
  }

  /// The same for bytes in memory, which only `root` has.
  void send(std::size_t root, const Ranks& to, std::size_t count, std::span<const std::byte> own, Sink sink) {
    const auto source = [&](std::size_t offset, std::span<std::byte> into) {
      std::copy_n(&own[offset], into.size(), into.data());
    };
    send(root, to, count, source, sink);
  }

  /// Collective: sets a replicated tensor on the replicas `to`, from the `source` on `root`.
  void replicate(const ListedTensor& tensor, std::size_t root, const Ranks& to, Source source) {
    std::size_t done = 0;
    send(root, to, tensor.total_bytes(), source, [&](std::span<const std::byte> bytes) {
      memory_->write(tensor, std::exchange(done, done + bytes.size()), bytes);
    });
  }

  /// Collective: sets every replica's part of the global tensor from the `source` on `root`.
  void scatter(const ListedTensor& tensor, std::size_t root, Source source) {
    if (!tensor.is_sliced) return replicate(tensor, root, everyone(), source);
    if (replica_->size() > 1 && replica_->can_exchange()) return send_slices(tensor, root, source);
    SliceCursor cursor{tensor};
    std::size_t done = 0;
    broadcast(root, tensor.total_bytes(), source, [&](std::span<const std::byte> bytes) {
      take_slice(tensor, cursor, {std::exchange(done, done + bytes.size()), bytes.size()}, bytes);
    });
  }

  [[nodiscard]] Ranks everyone() const {
    Ranks all(replica_->size());
    std::iota(all.begin(), all.end(), std::size_t{0});
    return all;
  }

 private:
  static constexpr std::size_t kWindowsBetweenMeetings = 8;

  static void for_each_window(std::size_t bytes, FunctionRef<void(Shard)> visit) {
    for (std::size_t offset = 0; offset < bytes; offset += kBytes) visit({offset, std::min(kBytes, bytes - offset)});
  }

  [[nodiscard]] static bool is_meeting_due(Shard window) {
    return (window.offset / kBytes + 1) % kWindowsBetweenMeetings == 0;
  }

  /// Collective, after `window`. Replicas that get no part of a long transfer would otherwise take it for a stall.
  void meet_if_due(Shard window) const {
    if (is_meeting_due(window)) replica_->barrier(purpose_);
  }

  /// Carries out the messages, and removes them.
  void flush(std::vector<PointToPoint>& messages) const {
    if (!messages.empty()) replica_->exchange(messages, purpose_);
    messages.clear();
  }

  /// For a replica in `chain`, whose first has the `source`. It receives one window while it sends the one before.
  void relay(const std::vector<std::size_t>& chain, std::size_t count, Source source, Sink sink) {
    const auto place = std::ranges::find(chain, replica_->rank());
    std::vector<PointToPoint> messages;
    for_each_window(count, [&](Shard window) {
      const auto bytes = window.offset / kBytes % 2 == 0 ? window_for(window.count) : staging_for(window.count);
      if (place == chain.begin()) {
        source(window.offset, bytes);
      } else {
        messages.push_back(PointToPoint::receive(bytes, static_cast<int>(place[-1])));
      }
      flush(messages);
      sink(bytes);
      if (place + 1 != chain.end()) messages.push_back(PointToPoint::send(bytes, static_cast<int>(place[1])));
      if (is_meeting_due(window)) flush(messages);
      meet_if_due(window);
    });
    flush(messages);
  }

  void take_slice(const ListedTensor& tensor, SliceCursor& cursor, Shard window, std::span<const std::byte> bytes) {
    const std::span<std::byte> staging = staging_for(window.count);
    const std::size_t offset = cursor.offset();
    memory_->write(tensor, offset, staging.first(cursor.extract(window, bytes, staging.data())));
  }

  /// `scatter`, where `root` sends each replica its part of each window.
  void send_slices(const ListedTensor& tensor, std::size_t root, Source source) {
    const auto all_bounds = gather_encoded(*replica_, tensor.layout.bounds(), purpose_);
    if (replica_->rank() != root) return receive_slice(tensor, root);
    std::vector<SliceLayout> layouts;
    std::vector<SliceCursor> cursors;
    layouts.reserve(all_bounds.size());  // the cursors point into it
    cursors.reserve(all_bounds.size());
    for (const auto& bounds : all_bounds)
      cursors.emplace_back(layouts.emplace_back(tensor.layout.with_bounds(bounds)), tensor.element_bytes());

    std::vector<PointToPoint> messages;
    for_each_window(tensor.total_bytes(), [&](Shard window) {
      const std::span<std::byte> bytes = window_for(window.count);
      source(window.offset, bytes);
      take_slice(tensor, cursors[root], window, bytes);
      std::span<std::byte> room;
      for (std::size_t rank = 0; rank < cursors.size(); ++rank) {
        const std::size_t count = rank == root ? 0 : cursors[rank].held_in(window);
        if (count == 0) continue;
        if (count > room.size()) {  // at the start, and where replicas have equal slices
          flush(messages);
          room = staging_for(window.count);
        }
        cursors[rank].extract(window, bytes, room.data());
        messages.push_back(PointToPoint::send(room.first(count), static_cast<int>(rank)));
        room = room.subspan(count);
      }
      flush(messages);
      meet_if_due(window);
    });
  }

  void receive_slice(const ListedTensor& tensor, std::size_t root) {
    SliceCursor cursor{tensor};
    for_each_window(tensor.total_bytes(), [&](Shard window) {
      const std::size_t offset = cursor.offset();
      const std::span<std::byte> own =
          staging_for(cursor.advance(window, [](std::size_t, std::size_t, std::size_t) {}));
      if (!own.empty()) {
        replica_->exchange(std::array{PointToPoint::receive(own, static_cast<int>(root))}, purpose_);
        memory_->write(tensor, offset, own);
      }
      meet_if_due(window);
    });
  }

  /// Bytes of what this replica holds, in host memory. They are valid until the next call.
  [[nodiscard]] std::span<const std::byte> held(const ListedTensor& tensor, std::size_t offset, std::size_t count) {
    if (!tensor.is_on_device) return {tensor.data() + offset, count};
    memory_->read(tensor, offset, staging_for(count));
    return staging_for(count);
  }

  [[nodiscard]] std::span<std::uint64_t> words_for(std::size_t bytes) {
    const std::size_t count = divide_up(bytes, sizeof(std::uint64_t));
    words_.resize(std::max(words_.size(), count));
    return std::span{words_}.first(count);
  }

  [[nodiscard]] std::span<std::byte> window_for(std::size_t bytes) {
    return std::as_writable_bytes(words_for(bytes)).first(bytes);
  }

  [[nodiscard]] std::span<std::byte> staging_for(std::size_t bytes) {
    staging_.resize(std::max(staging_.size(), bytes));
    return std::span{staging_}.first(bytes);
  }

  const ErasedReplica* replica_;
  const TensorMemory* memory_;
  Purpose purpose_;
  std::vector<std::uint64_t> words_;
  std::vector<std::byte> staging_;
};

}  // namespace lockstep::detail
