// Listed weights as one run of floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Neighbouring weights that a replica holds.
struct HeldRun {
  std::size_t offset;  ///< Among all weights.
  std::size_t place;   ///< Among those that the replica holds.
  std::size_t count;
  bool is_first_in_island;  ///< Whether no lower rank of its island holds them.
};

/// The float tensors of a state, end to end in the order of their names, on the host or on a GPU. A replica's slices
/// are in that order too, so its part of any range is one range of its own.
class FlatWeights {
 public:
  /// The state has its islands, and each holds all of every tensor.
  explicit FlatWeights(std::shared_ptr<const StateCore> state) : state_{std::move(state)} {
    const bool leads = islands()[replica().rank()] == replica().rank();
    for (const auto& [name, tensor] : state_->listing.tensors) {
      for (std::size_t index = 0, end = held_ + tensor.layout.held; held_ < end; ++index) {
        const Shard run = tensor.layout.run(index);
        runs_.push_back({size_ + run.offset, std::exchange(held_, held_ + run.count), run.count,
                         tensor.is_sliced ? tensor.is_first_in_island : leads});
      }
      size_ += tensor.layout.total;
      is_sliced_ = is_sliced_ || tensor.is_sliced;
    }
  }

  [[nodiscard]] const StateCore& state() const noexcept { return *state_; }
  [[nodiscard]] const ErasedReplica& replica() const noexcept { return state_->replica; }
  [[nodiscard]] const std::vector<std::size_t>& islands() const noexcept { return state_->listing.islands; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t held() const noexcept { return held_; }
  [[nodiscard]] std::span<const HeldRun> runs() const noexcept { return runs_; }

  /// Whether any tensor is. The same on all replicas.
  [[nodiscard]] bool is_sliced() const noexcept { return is_sliced_; }

  /// The parts of `runs` that lie in `range`.
  [[nodiscard]] static std::vector<HeldRun> within(std::span<const HeldRun> runs, Shard range) {
    std::vector<HeldRun> parts;
    const std::size_t end = range.offset + range.count;
    for (auto run = first_past(runs, range.offset); run != runs.end() && run->offset < end; ++run) {
      const std::size_t start = std::max(run->offset, range.offset);
      parts.push_back({start, run->place + (start - run->offset), std::min(run->offset + run->count, end) - start,
                       run->is_first_in_island});
    }
    return parts;
  }

  /// The places of this replica's weights in `range`.
  [[nodiscard]] Shard held_in(Shard range) const {
    const auto held_before = [&](std::size_t offset) {
      const auto run = first_past(runs(), offset);
      return run == runs().end() ? held_ : run->place + (offset - std::min(offset, run->offset));
    };
    return {held_before(range.offset), held_before(range.offset + range.count) - held_before(range.offset)};
  }

  /// Waits for what the trainer has enqueued.
  void synchronize() const { state_->memory.synchronize(); }

  /// Waits for it too, and has a sharded model forget what it has gathered.
  /// @throws ConfigError if a container has another size now.
  void read(std::size_t place, std::span<float> into) const {
    state_->require_listed_sizes();
    synchronize();
    visit(place, into, [&](const ListedTensor& tensor, std::size_t byte, std::span<float> part) {
      state_->memory.read(tensor, byte, std::as_writable_bytes(part));
    });
  }

  /// After a `read`.
  void write(std::size_t place, std::span<float> from) const {
    visit(place, from, [&](const ListedTensor& tensor, std::size_t byte, std::span<float> part) {
      state_->memory.write(tensor, byte, std::as_bytes(part));
    });
  }

  /// Collective: gives all islands the chief's island's values of each sliced tensor that differs. One at a time is
  /// whole in the chief's host memory.
  void send_chiefs_slices() const {
    if (!is_sliced_) return;
    state_->require_listed_sizes();
    const StateDigests digests{*state_, {}, Purpose::local_steps};
    WindowedTransfer transfer{*state_, Purpose::local_steps};
    for (const auto& [name, tensor] : state_->listing.tensors) {
      if (!tensor.is_sliced || !tensor.has_copies || digests.minority_in(name).empty()) continue;
      std::vector<std::byte> whole;
      if (replica().is_chief()) whole.reserve(tensor.total_bytes());
      transfer.gather(tensor,
                      [&](std::span<const std::byte> bytes) { whole.insert(whole.end(), bytes.begin(), bytes.end()); });
      transfer.scatter(tensor, 0, [&](std::size_t offset, std::span<std::byte> into) {
        std::copy_n(&whole[offset], into.size(), into.data());
      });
    }
  }

 private:
  /// The first that ends after `offset`.
  [[nodiscard]] static std::span<const HeldRun>::iterator first_past(std::span<const HeldRun> runs,
                                                                     std::size_t offset) {
    return std::ranges::upper_bound(runs, offset, {}, [](const HeldRun& run) { return run.offset + run.count; });
  }

  template <class Visit>
  void visit(std::size_t place, std::span<float> values, const Visit& on_part) const {
    for (const auto& entry : state_->listing.tensors) {
      const std::size_t held = entry.second.layout.held;
      const std::size_t skipped = std::min(place, held);
      const std::size_t count = std::min(held - skipped, values.size());
      if (count != 0) on_part(entry.second, skipped * sizeof(float), values.first(count));
      place -= skipped;
      values = values.subspan(count);
    }
  }

  std::shared_ptr<const StateCore> state_;
  std::vector<HeldRun> runs_;
  std::size_t size_ = 0;
  std::size_t held_ = 0;
  bool is_sliced_ = false;
};

}  // namespace lockstep::detail
