// The sliced tensors of a commit: which workers keep them, and making their copies.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/codec.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Where a replica runs.
struct ReplicaPlace {
  std::size_t local_rank = 0;
  std::size_t host = 0;
  std::size_t island = 0;  ///< 0 unless each island of local steps has all the sliced tensors.
};

/// Whether a whole island is left after the loss of any one host, or where there is only one, of any one worker.
[[nodiscard]] inline bool has_spare_island(std::span<const ReplicaPlace> places) {
  const bool is_one_host =
      std::ranges::adjacent_find(places, std::ranges::not_equal_to{}, &ReplicaPlace::host) == places.end();
  std::set<std::size_t> islands;
  std::map<std::size_t, std::set<std::size_t>> lost_together;
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    islands.insert(places[rank].island);
    lost_together[is_one_host ? rank - places[rank].local_rank : places[rank].host].insert(places[rank].island);
  }
  return std::ranges::none_of(lost_together, [&](const auto& entry) { return entry.second == islands; });
}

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
  SliceBounds kept{};  ///< The same, without those that another of its island keeps.
  std::size_t kept_bytes = 0;
};

inline auto fields(ReplicaSlices& m) {
  return std::tie(m.place.local_rank, m.place.host, m.place.island, m.held, m.kept, m.kept_bytes);
}

/// All replicas' slices in one group, and the copies that a commit makes of them.
class SliceCopier {
 public:
  /// Collective.
  explicit SliceCopier(const StateCore& state) : state_{&state}, tensors_{sliced_tensors(state.listing)} {
    const ErasedReplica& replica = state.replica;
    ReplicaSlices own{.place = {replica.local_rank(), replica.computer_of(replica.rank())}};
    is_by_island_ = std::ranges::all_of(tensors_, &ListedTensor::is_in_each_island) && !state.listing.islands.empty();
    if (is_by_island_) own.place.island = state.listing.islands[replica.rank()];
    for (const ListedTensor* const tensor : tensors_) {
      const bool keeps = is_kept(*tensor);
      own.held.push_back(tensor->layout.bounds());
      own.kept.push_back(keeps ? own.held.back() : std::vector<std::size_t>{});
      own.kept_bytes += keeps ? tensor->held_bytes() : 0;
    }
    replicas_ = gather_encoded(replica, own, Purpose::resume);
    std::vector<ReplicaPlace> places;
    places.reserve(replicas_.size());
    for (const ReplicaSlices& each : replicas_) places.push_back(each.place);
    second_holders_ = second_holders(places);
    if (has_spare_island(places)) std::iota(second_holders_.begin(), second_holders_.end(), std::size_t{0});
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
  [[nodiscard]] bool is_kept(const ListedTensor& tensor) const {
    return is_by_island_ ? tensor.is_first_in_island : tensor.first_holder == state_->replica.rank();
  }

  /// Those that this worker keeps. They take over the memory of `spent` where it fits, and the rest is freed first.
  [[nodiscard]] std::vector<SliceCopy> empty_copies(SliceCopies& spent) const {
    std::vector<SliceCopy> earlier = std::exchange(spent, {}).copies;
    std::vector<SliceCopy> copies;
    const std::size_t self = state_->replica.rank();
    for (std::size_t rank = 0; rank < replicas_.size(); ++rank) {
      const ReplicaSlices& slices = replicas_[rank];
      if (slices.kept_bytes == 0 || (first_of(rank) != self && first_of(second_holders_[rank]) != self)) continue;
      SliceCopy& copy = copies.emplace_back(SliceCopy{rank, slices.place.island, slices.kept, slices.kept_bytes});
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
      if (!is_kept(*tensor)) continue;
      state_->memory.read(*tensor, 0, rest.first(tensor->held_bytes()));
      rest = rest.subspan(tensor->held_bytes());
    }
    copy.is_filled = true;
  }

  const StateCore* state_;
  std::vector<const ListedTensor*> tensors_;
  std::vector<ReplicaSlices> replicas_;
  std::vector<std::size_t> second_holders_;  // a replica's own rank if it needs none
  bool is_by_island_ = false;
};

/// The bytes of each sliced tensor in its own order, if this worker has all of the commit that it has stored.
[[nodiscard]] inline std::optional<std::map<const ListedTensor*, std::vector<std::span<const std::byte>>>> join_copies(
    const Listing& listing, const ElasticState& elastic) {
  using Bytes = std::span<const std::byte>;
  const std::vector<const ListedTensor*> tensors = sliced_tensors(listing);
  std::size_t total = 0;
  for (const ListedTensor* const tensor : tensors) total += tensor->total_bytes();
  std::map<std::pair<const SliceCopies*, std::size_t>, std::vector<const SliceCopy*>> by_island;
  for (const SliceCopies* const all : {&elastic.slices, &elastic.staged}) {
    for (const SliceCopy& copy : all->copies) {
      if (copy.is_filled && all->commit == elastic.stored) by_island[{all, copy.island}].push_back(&copy);
    }
  }
  const auto chosen = std::ranges::find(by_island, total, [](const auto& entry) {
    std::size_t bytes = 0;
    for (const SliceCopy* const copy : entry.second) bytes += copy->bytes;
    return bytes;
  });
  std::map<const ListedTensor*, std::vector<Bytes>> joined;
  if (total == 0) return joined;
  if (chosen == by_island.end()) return std::nullopt;

  std::map<const ListedTensor*, std::map<std::size_t, Bytes>> by_offset;
  for (const SliceCopy* const copy : chosen->second) {
    Bytes rest = copy->data();
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const SliceLayout layout = tensors[index]->layout.with_bounds(copy->bounds[index]);
      for (std::size_t next = 0, done = 0; done < layout.held; ++next) {
        const Shard run = layout.run(next);
        const std::size_t bytes = run.count * tensors[index]->element_bytes();
        by_offset[tensors[index]][run.offset] = std::exchange(rest, rest.subspan(bytes)).first(bytes);
        done += run.count;
      }
    }
  }
  for (const auto& [tensor, runs] : by_offset) {
    for (const auto& run : runs) joined[tensor].push_back(run.second);
  }
  return joined;
}

}  // namespace lockstep::detail
