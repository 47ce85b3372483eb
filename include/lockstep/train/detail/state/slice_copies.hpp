// The sliced tensors of a commit: which workers keep them, and making their copies.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Where a replica runs.
struct ReplicaPlace {
  std::size_t local_rank = 0;
  std::size_t host = 0;
};

/// For each replica, the one that keeps the second copy of its slices; itself if there is one worker. Every worker
/// keeps those of exactly one other. That is on another host, unless one host has more than half of the workers.
[[nodiscard]] inline std::vector<std::size_t> second_holders(std::span<const ReplicaPlace> places) {
  std::vector<Shard> workers;  // their ranks
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    if (places[rank].local_rank == 0) workers.push_back({.offset = rank});
    ++workers.back().count;
  }
  const auto host = [&](Shard worker) { return places[worker.offset].host; };
  std::ranges::sort(workers, {}, [&](Shard worker) { return std::pair{host(worker), worker.offset}; });
  std::size_t most = 0;
  for (const Shard worker : workers)
    most = std::max(most, std::ranges::equal_range(workers, host(worker), {}, host).size());

  const std::size_t distance = most < workers.size() ? most : 1;
  std::vector<std::size_t> holders(places.size());
  for (std::size_t index = 0; index < workers.size(); ++index) {
    const Shard other = workers[(index + distance) % workers.size()];
    for (std::size_t local = 0; local < workers[index].count; ++local)
      holders[workers[index].offset + local] = other.offset + (local % other.count);
  }
  return holders;
}

/// In the order of their names, which is that of a `SliceCopy`.
[[nodiscard]] inline std::vector<const ListedTensor*> sliced_tensors(const Listing& listing) {
  std::vector<const ListedTensor*> sliced;
  for (const auto& entry : listing.tensors) {
    if (entry.second.is_sliced) sliced.push_back(&entry.second);
  }
  return sliced;
}

/// What one replica has of the sliced tensors.
struct ReplicaSlices {
  ReplicaPlace place{};
  SliceBounds held{};
  SliceBounds kept{};  ///< The same, without those that a lower rank holds too.
  std::size_t kept_bytes = 0;
};

inline auto fields(ReplicaSlices& m) {
  return std::tie(m.place.local_rank, m.place.host, m.held, m.kept, m.kept_bytes);
}

/// All replicas' slices in one group, and the copies that a commit makes of them.
class SliceCopier {
 public:
  /// Collective.
  explicit SliceCopier(const StateCore& state) : state_{&state}, tensors_{sliced_tensors(state.listing)} {
    const ErasedReplica& replica = state.replica;
    ReplicaSlices own{.place = {replica.local_rank(), replica.computer_of(replica.rank())}};
    for (const ListedTensor* const tensor : tensors_) {
      const bool keeps = tensor->first_holder == replica.rank();
      own.held.push_back(tensor->layout.bounds());
      own.kept.push_back(keeps ? own.held.back() : std::vector<std::size_t>{});
      own.kept_bytes += keeps ? tensor->held_bytes() : 0;
    }
    replicas_ = gather_encoded(replica, own, Purpose::resume);
    std::vector<ReplicaPlace> places;
    places.reserve(replicas_.size());
    for (const ReplicaSlices& each : replicas_) places.push_back(each.place);
    second_holders_ = second_holders(places);
  }

  [[nodiscard]] const std::vector<const ListedTensor*>& tensors() const noexcept { return tensors_; }
  [[nodiscard]] const ReplicaSlices& of(std::size_t rank) const { return replicas_[rank]; }

  /// The first replica of the worker that has `rank`.
  [[nodiscard]] std::size_t first_of(std::size_t rank) const { return rank - replicas_[rank].place.local_rank; }

  /// Collective: fills `elastic.staged` with the slices as they are, for the commit of that number. Once it has
  /// returned on any replica, all workers have their copies. It leaves `elastic.slices` alone.
  void stage(ElasticState& elastic, std::uint64_t commit, Purpose purpose) const {
    const ErasedReplica& replica = state_->replica;
    const std::size_t rank = replica.rank();
    if (replica.local_rank() == 0) elastic.staged = {commit, elastic.generation, empty_copies(elastic.staged)};
    replica.barrier(purpose);

    std::vector<PointToPoint> messages;
    std::vector<SliceCopy*> arriving;
    for (SliceCopy& copy : elastic.staged.copies) {
      const std::size_t holder = second_holders_[copy.replica];
      if (copy.replica == rank) {
        fill(copy);
        if (holder != rank) messages.push_back(PointToPoint::send(copy.data(), static_cast<int>(holder)));
      } else if (holder == rank) {
        messages.push_back(PointToPoint::receive(copy.data(), static_cast<int>(copy.replica)));
        arriving.push_back(&copy);
      }
    }
    if (!messages.empty()) replica.exchange(messages, purpose);
    for (SliceCopy* const copy : arriving) copy->is_filled = true;
    replica.barrier(purpose);
  }

 private:
  /// Those that this worker keeps. They take over the memory of `spent` where it fits, and the rest is freed first.
  [[nodiscard]] std::vector<SliceCopy> empty_copies(SliceCopies& spent) const {
    std::vector<SliceCopy> earlier = std::exchange(spent, {}).copies;
    std::vector<SliceCopy> copies;
    const std::size_t self = state_->replica.rank();
    for (std::size_t rank = 0; rank < replicas_.size(); ++rank) {
      const ReplicaSlices& slices = replicas_[rank];
      if (slices.kept_bytes == 0 || (first_of(rank) != self && first_of(second_holders_[rank]) != self)) continue;
      SliceCopy& copy = copies.emplace_back(SliceCopy{rank, slices.kept, slices.kept_bytes});
      const auto fits = [&](const SliceCopy& each) { return each.memory && each.bytes == copy.bytes; };
      if (const auto found = std::ranges::find_if(earlier, fits); found != earlier.end())
        copy.memory.swap(found->memory);
    }
    earlier.clear();
    for (SliceCopy& copy : copies) {
      if (!copy.memory) copy.memory = allocate_private(copy.bytes);
    }
    return copies;
  }

  void fill(SliceCopy& copy) const {
    std::span<std::byte> rest = copy.data();
    for (const ListedTensor* const tensor : tensors_) {
      if (tensor->first_holder != copy.replica) continue;
      state_->memory.read(*tensor, 0, rest.first(tensor->held_bytes()));
      rest = rest.subspan(tensor->held_bytes());
    }
    copy.is_filled = true;
  }

  const StateCore* state_;
  std::vector<const ListedTensor*> tensors_;
  std::vector<ReplicaSlices> replicas_;
  std::vector<std::size_t> second_holders_;
};

/// The bytes of each sliced tensor in its own order, if this worker has all of the commit that it has stored.
[[nodiscard]] inline std::optional<std::map<const ListedTensor*, std::vector<std::span<const std::byte>>>> join_copies(
    const Listing& listing, const ElasticState& elastic) {
  using Bytes = std::span<const std::byte>;
  const std::vector<const ListedTensor*> tensors = sliced_tensors(listing);
  std::size_t total = 0;
  for (const ListedTensor* const tensor : tensors) total += tensor->total_bytes();
  const auto is_whole = [&](const SliceCopies& all) {
    std::size_t bytes = 0;
    for (const SliceCopy& copy : all.copies) bytes += copy.is_filled && all.commit == elastic.stored ? copy.bytes : 0;
    return bytes == total;
  };
  const SliceCopies& chosen = is_whole(elastic.slices) ? elastic.slices : elastic.staged;
  if (!is_whole(chosen)) return std::nullopt;

  std::map<const ListedTensor*, std::map<std::size_t, Bytes>> by_offset;
  for (const SliceCopy& copy : chosen.copies) {
    Bytes rest = copy.data();
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const SliceLayout layout = tensors[index]->layout.with_bounds(copy.bounds[index]);
      for (std::size_t next = 0, done = 0; done < layout.held; ++next) {
        const Shard run = layout.run(next);
        const std::size_t bytes = run.count * tensors[index]->element_bytes();
        by_offset[tensors[index]][run.offset] = std::exchange(rest, rest.subspan(bytes)).first(bytes);
        done += run.count;
      }
    }
  }
  std::map<const ListedTensor*, std::vector<Bytes>> joined;
  for (const auto& [tensor, runs] : by_offset) {
    for (const auto& run : runs) joined[tensor].push_back(run.second);
  }
  return joined;
}

}  // namespace lockstep::detail
