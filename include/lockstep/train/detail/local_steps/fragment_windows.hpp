// A fragment in the same layout on all replicas, however their islands have sliced it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/local_steps/flat_weights.hpp>
#include <lockstep/train/detail/local_steps/sparse_coder.hpp>
#include <map>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Cuts a fragment of sliced weights into as many windows as the largest island has replicas, so that one is about as
/// large as a replica's part. In a window, a replica has its own values and otherwise zeroes. A fragment of replicated
/// weights is one window, and is not copied.
class FragmentWindows {
 public:
  /// Collective. `weights` must outlive it. Only with `gathers` may `gather_in_island` be called.
  FragmentWindows(const FlatWeights& weights, bool gathers) : weights_{&weights} {
    if (!weights.is_sliced()) return;
    const std::vector<std::size_t>& islands = weights.islands();
    std::vector<std::size_t> sizes(islands.size());
    for (const std::size_t island : islands) count_ = std::max(count_, ++sizes[island]);
    if (!gathers) return;
    std::vector<Shard> own;
    for (const HeldRun& run : weights.runs()) {
      if (run.is_first_in_island) own.push_back({run.offset, run.count});
    }
    const std::size_t self = weights.replica().rank();
    const auto all =
        weights.replica().gather_uneven(own, std::size_t{1} << 25U, "runs of weights", Purpose::local_steps);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      if (rank == islands[rank] || (self != rank && self != islands[rank])) continue;
      for (const Shard run : all[rank])
        messages_[self == rank ? islands[rank] : rank].push_back({run.offset, 0, run.count, true});
    }
  }

  /// They start where the sparse coder's chunks do, so that slicing does not change what it keeps.
  [[nodiscard]] std::vector<Shard> of(Shard fragment) const {
    const std::size_t length = round_up(divide_up(fragment.count, count_), SparseCoder::kChunk);
    std::vector<Shard> windows;
    for (std::size_t done = 0; done < fragment.count; done += length)
      windows.push_back({fragment.offset + done, std::min(length, fragment.count - done)});
    return windows;
  }

  /// Lets `change` work on the values of `window`. `own` has this replica's of the fragment, from the place `first` on.
  void update(Shard window, std::size_t first, std::span<float> own, const auto& change) {
    if (!weights_->is_sliced()) return change(own);
    values_.assign(window.count, 0.0F);
    const std::vector<HeldRun> runs = FlatWeights::within(weights_->runs(), window);
    for (const HeldRun& run : runs)
      std::copy_n(&own[run.place - first], run.count, &values_[run.offset - window.offset]);
    change(std::span{values_});
    for (const HeldRun& run : runs)
      std::copy_n(&values_[run.offset - window.offset], run.count, &own[run.place - first]);
  }

  /// Within `update`, on all of an island: gives its first replica the others' values, by messages among `peers`.
  void gather_in_island(const ErasedReplica& peers, Shard window) {
    const bool leads = weights_->islands()[peers.rank()] == peers.rank();
    std::vector<PointToPoint> batch;
    for (const auto& [peer, runs] : messages_) {
      for (const HeldRun& run : FlatWeights::within(runs, window)) {
        const auto bytes = std::as_writable_bytes(std::span{values_}.subspan(run.offset - window.offset, run.count));
        const auto other = static_cast<int>(peer);
        batch.push_back(leads ? PointToPoint::receive(bytes, other) : PointToPoint::send(bytes, other));
      }
    }
    if (!batch.empty()) peers.exchange(batch, Purpose::local_steps);
  }

 private:
  const FlatWeights* weights_;
  std::size_t count_ = 1;
  std::map<std::size_t, std::vector<HeldRun>> messages_;  // by the rank at the other end
  std::vector<float> values_;
};

}  // namespace lockstep::detail
