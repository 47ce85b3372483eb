// Moving tensors between the replicas and the chief's files, a window at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/peers.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Walks a portion in step with windows that pass over its global tensor. All places are in bytes.
class PortionWalk {
 public:
  explicit PortionWalk(const ListedTensor& tensor) : portion_{&tensor.portion}, unit_{tensor.element_bytes()} {}

  /// How much of the portion lies before the next window.
  [[nodiscard]] std::size_t place() const noexcept { return place_; }

  /// Calls `visit(offset in the window, offset from place(), bytes)` for each run in `window`, and returns their sum.
  std::size_t pass(Shard window, const auto& visit) {
    const std::size_t end = window.offset + window.count;
    std::size_t taken = 0;
    while (place_ + taken < portion_->held * unit_) {
      if (rest_.count == 0) {
        const Shard run = portion_->run(next_run_++);
        rest_ = {.offset = run.offset * unit_, .count = run.count * unit_};
      }
      if (rest_.offset >= end) break;
      const std::size_t bytes = std::min(rest_.count, end - rest_.offset);
      visit(rest_.offset - window.offset, taken, bytes);
      rest_ = {.offset = rest_.offset + bytes, .count = rest_.count - bytes};
      taken += bytes;
    }
    place_ += taken;
    return taken;
  }

  /// What `pass` would return.
  [[nodiscard]] std::size_t held_in(Shard window) const {
    return PortionWalk{*this}.pass(window, [](std::size_t, std::size_t, std::size_t) {});
  }

 private:
  const Portion* portion_;
  std::size_t unit_;
  std::size_t next_run_ = 0;
  Shard rest_;
  std::size_t place_ = 0;
};

/// Two small buffers, through which tensors of any size pass.
class Windows {
 public:
  /// Large enough to hide a collective's latency, and small enough to stay in the cache until it is written.
  static constexpr std::size_t kBytes = std::size_t{1} << 20U;

  using Sink = std::function<void(std::span<const std::byte>)>;
  /// Fills its span with the global tensor's bytes from an offset on.
  using Source = std::function<void(std::size_t, std::span<std::byte>)>;

  explicit Windows(const StatePeers& peers) : peers_{&peers} {}

  /// Gives `sink` the bytes that this replica holds.
  void read_held(const ListedTensor& tensor, const Sink& sink) {
    for_each_window(tensor.held_bytes(), [&](Shard window) { sink(held(tensor, window.offset, window.count)); });
  }

  /// Collective: gives the chief's `sink` the bytes of the global tensor.
  void collect(const ListedTensor& tensor, const Sink& sink) {
    if (!tensor.is_sliced || peers_->size() == 1) {
      if (peers_->is_chief()) read_held(tensor, sink);
      return;
    }
    PortionWalk walk{tensor};
    for_each_window(tensor.portion.total * tensor.element_bytes(), [&](Shard window) {
      const auto words = std::span{words_}.first(divide_up(window.count, sizeof(std::uint64_t)));
      const auto bytes = std::as_writable_bytes(words);
      std::ranges::fill(words, 0U);
      if (!tensor.is_spare) {
        const auto own = held(tensor, walk.place(), walk.held_in(window));
        walk.pass(window, [&](std::size_t to, std::size_t from, std::size_t count) {
          std::copy_n(&own[from], count, &bytes[to]);
        });
      }
      peers_->merge_on_chief(words);
      if (peers_->is_chief()) sink(bytes.first(window.count));
    });
  }

  /// Collective: sets every replica's part of the global tensor from the chief's `source`.
  void deal(const ListedTensor& tensor, const Source& source) {
    PortionWalk walk{tensor};
    for_each_window(tensor.portion.total * tensor.element_bytes(), [&](Shard window) {
      const auto bytes = std::as_writable_bytes(std::span{words_}).first(window.count);
      if (peers_->is_chief()) source(window.offset, bytes);
      peers_->broadcast(bytes);
      if (!tensor.is_sliced) return peers_->write(tensor, window.offset, bytes);
      const std::size_t place = walk.place();
      const std::size_t own = walk.pass(window, [&](std::size_t from, std::size_t to, std::size_t count) {
        std::copy_n(&bytes[from], count, &staging_[to]);
      });
      peers_->write(tensor, place, std::span{staging_}.first(own));
    });
  }

 private:
  static void for_each_window(std::size_t bytes, const std::function<void(Shard)>& visit) {
    for (std::size_t offset = 0; offset < bytes; offset += kBytes) visit({offset, std::min(kBytes, bytes - offset)});
  }

  /// In host memory, until the next call.
  [[nodiscard]] std::span<const std::byte> held(const ListedTensor& tensor, std::size_t place, std::size_t count) {
    if (!tensor.is_on_device) return {tensor.data + place, count};
    peers_->read(tensor, place, std::span{staging_}.first(count));
    return std::span{staging_}.first(count);
  }

  const StatePeers* peers_;
  std::vector<std::uint64_t> words_ = std::vector<std::uint64_t>(kBytes / sizeof(std::uint64_t));
  std::vector<std::byte> staging_ = std::vector<std::byte>(kBytes);
};

}  // namespace lockstep::detail
