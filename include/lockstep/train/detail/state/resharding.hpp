// Setting a new group's slices from the copies that an earlier one has committed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/slice_copies.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A `SliceCopy` that a worker has, without its data.
struct OfferedCopy {
  std::uint64_t generation = 0;
  std::size_t replica = 0;
  std::size_t island = 0;
  SliceBounds bounds{};
  std::size_t bytes = 0;
};

inline auto fields(OfferedCopy& m) { return std::tie(m.generation, m.replica, m.island, m.bounds, m.bytes); }

/// The copies of one commit's slices that the group has, and the transfer of each element to the replicas that hold it
/// now. An element travels once to each, and not at all to one whose worker has a copy. With local steps, all
/// replicas of an island are set from one earlier island, of which they have the most.
class Resharding {
 public:
  /// Collective. Changes nothing.
  Resharding(const StateCore& state, const SliceCopier& group, ElasticState& elastic, std::uint64_t commit)
      : state_{&state}, group_{&group}, elastic_{&elastic}, commit_{commit} {
    const auto offers = gather_encoded(state.replica, own_offers(), Purpose::resume);
    // A group that was lost while it resumed may have left a second set of copies, which is cut otherwise.
    std::map<std::uint64_t, Islands> sets;
    for (std::size_t rank = 0; rank < offers.size(); ++rank) {
      for (const OfferedCopy& offer : offers[rank]) {
        Sources& sources = sets[offer.generation][offer.island];
        sources.try_emplace(offer.replica, Source{offer}).first->second.holders.push_back(rank);
      }
    }
    for (const ListedTensor* const tensor : group.tensors()) total_bytes_ += tensor->total_bytes();
    const auto anywhere = [](std::size_t /*worker*/) { return true; };
    for (std::size_t most = 0; auto& [generation, islands] : sets) {
      std::erase_if(islands, [&](const auto& entry) { return !covers_all(entry.second); });
      std::size_t bytes = 0;
      for (const auto& entry : islands) bytes += bytes_on(entry.second, anywhere);
      if (bytes <= most) continue;
      most = bytes;
      generation_ = generation;
      islands_ = std::move(islands);
    }
  }

  /// Whether every element has a copy.
  [[nodiscard]] bool is_whole() const { return total_bytes_ == 0 || !islands_.empty(); }

  /// The group that has made the copies.
  [[nodiscard]] std::uint64_t generation() const noexcept { return generation_; }

  /// Collective, if it is whole: sets the sliced tensors. The copies that it reads become `slices`, so that `staged`
  /// can be used again.
  void run() {
    const ErasedReplica& replica = state_->replica;
    const std::size_t rank = replica.rank();
    if (replica.local_rank() == 0) {
      if (is_chosen(elastic_->staged)) std::swap(elastic_->slices, elastic_->staged);
      if (!is_chosen(elastic_->slices)) elastic_->slices = {};
    }
    state_->memory.synchronize();
    replica.barrier(Purpose::resume);

    for (const Move& move : moves(group_->first_of(rank), rank))
      state_->memory.write(*move.tensor, move.to, read(move));
    for (std::size_t distance = 1; distance < replica.size(); ++distance) {
      const std::size_t to = (rank + distance) % replica.size();
      const std::size_t from = (rank + replica.size() - distance) % replica.size();
      exchange(to, group_->first_of(to) == rank ? std::vector<Move>{} : moves(rank, to), from,
               group_->first_of(rank) == from ? std::vector<Move>{} : moves(from, rank));
    }
  }

 private:
  struct Source {
    OfferedCopy copy;
    std::vector<std::size_t> holders{};  ///< The first replicas of the workers that have it.
  };

  /// By the rank that each had when it was committed.
  using Sources = std::map<std::size_t, Source>;

  /// By the island that each was then.
  using Islands = std::map<std::size_t, Sources>;

  /// Neighbouring bytes, up to a window's worth, that go from the copy of `replica` into a slice.
  struct Move {
    const ListedTensor* tensor;
    std::size_t replica, from, to, bytes;
  };

  [[nodiscard]] std::vector<OfferedCopy> own_offers() const {
    std::vector<OfferedCopy> offers;
    if (state_->replica.local_rank() != 0) return offers;
    for (const SliceCopies* const all : {&elastic_->slices, &elastic_->staged}) {
      for (const SliceCopy& copy : all->copies) {
        if (all->commit == commit_ && copy.is_filled)
          offers.push_back({all->generation, copy.replica, copy.island, copy.bounds, copy.bytes});
      }
    }
    return offers;
  }

  /// No element is in two sources.
  [[nodiscard]] bool covers_all(const Sources& sources) const {
    std::size_t bytes = 0;
    for (const auto& entry : sources) bytes += entry.second.copy.bytes;
    return bytes == total_bytes_;
  }

  /// The bytes of the copies on the workers whose first replica `counts`.
  [[nodiscard]] static std::size_t bytes_on(const Sources& sources, const auto& counts) {
    std::size_t bytes = 0;
    for (const auto& [replica, source] : sources)
      bytes += source.copy.bytes * static_cast<std::size_t>(std::ranges::count_if(source.holders, counts));
    return bytes;
  }

  [[nodiscard]] const Sources& sources_for(std::size_t receiver) const {
    if (islands_.size() == 1) return islands_.begin()->second;
    std::set<std::size_t> workers;
    for (std::size_t rank = 0; rank < state_->replica.size(); ++rank) {
      if (group_->of(rank).place.island == group_->of(receiver).place.island) workers.insert(group_->first_of(rank));
    }
    const auto merit = [&](const Islands::value_type& entry) {
      return std::pair{bytes_on(entry.second, [&](std::size_t worker) { return workers.contains(worker); }),
                       entry.first == group_->of(receiver).place.island};
    };
    return std::ranges::max_element(islands_, {}, merit)->second;
  }

  [[nodiscard]] bool is_chosen(const SliceCopies& all) const {
    return all.commit == commit_ && all.generation == generation_;
  }

  [[nodiscard]] std::size_t sender_of(const Source& source, std::size_t receiver) const {
    const auto own = std::ranges::find(source.holders, group_->first_of(receiver));
    return own != source.holders.end() ? *own : source.holders[receiver % source.holders.size()];
  }

  [[nodiscard]] std::vector<Move> moves(std::size_t sender, std::size_t receiver) const {
    std::vector<Move> all;
    if (islands_.empty()) return all;
    for (const auto& [replica, source] : sources_for(receiver)) {
      if (sender_of(source, receiver) != sender) continue;
      for (std::size_t index = 0, start = 0; const ListedTensor *const tensor : group_->tensors()) {
        const std::size_t unit = tensor->element_bytes();
        const SliceLayout stored = tensor->layout.with_bounds(source.copy.bounds[index]);
        const SliceLayout wanted = tensor->layout.with_bounds(group_->of(receiver).held[index++]);
        for (const auto [from, to, count] : common_runs(stored, wanted)) {
          for (std::size_t done = 0; done < count * unit; done += WindowedTransfer::kBytes) {
            all.push_back({tensor, replica, start + (from * unit) + done, (to * unit) + done,
                           std::min(WindowedTransfer::kBytes, (count * unit) - done)});
          }
        }
        start += stored.held * unit;
      }
    }
    return all;
  }

  [[nodiscard]] std::span<const std::byte> read(const Move& move) const {
    const auto copy = std::ranges::find(elastic_->slices.copies, move.replica, &SliceCopy::replica);
    return copy->data().subspan(move.from, move.bytes);
  }

  /// Takes as many off the front of `moves` as fit a window, and gives `window` their length.
  [[nodiscard]] static std::span<const Move> take_window(std::span<const Move>& moves, std::vector<std::byte>& window) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    while (count < moves.size() && bytes + moves[count].bytes <= WindowedTransfer::kBytes)
      bytes += moves[count++].bytes;
    window.resize(bytes);
    return std::exchange(moves, moves.subspan(count)).first(count);
  }

  void exchange(std::size_t to, std::span<const Move> outgoing, std::size_t from, std::span<const Move> incoming) {
    while (!outgoing.empty() || !incoming.empty()) {
      const std::span<const Move> sent = take_window(outgoing, outbox_);
      const std::span<const Move> received = take_window(incoming, inbox_);
      for (std::byte* next = outbox_.data(); const Move& move : sent)
        next = std::copy_n(read(move).data(), move.bytes, next);

      std::vector<PointToPoint> messages;
      if (!sent.empty()) messages.push_back(PointToPoint::send(outbox_, static_cast<int>(to)));
      if (!received.empty()) messages.push_back(PointToPoint::receive(inbox_, static_cast<int>(from)));
      state_->replica.exchange(messages, Purpose::resume);

      for (std::size_t offset = 0; const Move& move : received) {
        state_->memory.write(*move.tensor, move.to, std::span{inbox_}.subspan(offset, move.bytes));
        offset += move.bytes;
      }
    }
  }

  const StateCore* state_;
  const SliceCopier* group_;
  ElasticState* elastic_;
  std::uint64_t commit_;
  std::uint64_t generation_ = 0;
  std::size_t total_bytes_ = 0;
  Islands islands_;  // those that are whole
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
};

}  // namespace lockstep::detail
