// Moving tensors between the replicas and one replica's files, a window at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A position in a slice, which advances as windows pass over the global tensor. All offsets are in bytes.
class SliceCursor {
 public:
  explicit SliceCursor(const ListedTensor& tensor) : layout_{&tensor.layout}, unit_{tensor.element_bytes()} {}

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
      const auto bytes = std::as_writable_bytes(words_for(window.count)).first(window.count);
      if (replica_->rank() == root) source(window.offset, bytes);
      replica_->broadcast(bytes, root, purpose_);
      sink(bytes);
    });
  }

  /// The same for bytes in memory, which only `root` has.
  void broadcast(std::size_t root, std::size_t count, std::span<const std::byte> own, Sink sink) {
    const auto source = [&](std::size_t offset, std::span<std::byte> into) {
      std::copy_n(&own[offset], into.size(), into.data());
    };
    broadcast(root, count, source, sink);
  }

  /// Collective: sets every replica's part of the global tensor from the `source` on `root`.
  void scatter(const ListedTensor& tensor, std::size_t root, Source source) {
    SliceCursor cursor{tensor};
    std::size_t done = 0;
    broadcast(root, tensor.total_bytes(), source, [&](std::span<const std::byte> bytes) {
      const Shard window{std::exchange(done, done + bytes.size()), bytes.size()};
      if (!tensor.is_sliced) return memory_->write(tensor, window.offset, bytes);
      const std::span<std::byte> staging = staging_for(window.count);
      const std::size_t offset = cursor.offset();
      const std::size_t own = cursor.advance(window, [&](std::size_t from, std::size_t to, std::size_t count) {
        std::copy_n(&bytes[from], count, &staging[to]);
      });
      memory_->write(tensor, offset, staging.first(own));
    });
  }

 private:
  static void for_each_window(std::size_t bytes, FunctionRef<void(Shard)> visit) {
    for (std::size_t offset = 0; offset < bytes; offset += kBytes) visit({offset, std::min(kBytes, bytes - offset)});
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
