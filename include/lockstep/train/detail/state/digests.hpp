// Every replica's checksums of a state, for the drift check and for a checkpoint's header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/detail/state/checksums.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What is known of the bytes of a tensor, or of one replica's part of it.
struct TensorDigest {
  std::uint64_t bytes = 0;
  std::uint64_t not_finite = 0;
  std::uint32_t crc = 0;
  /// @name As in `ListedTensor`.
  /// @{
  std::uint32_t first_holder = 0;
  std::uint32_t first_equal = 0;
  std::uint32_t is_first_in_island = 0;
  /// @}
};

/// The digests of all replicas' tensors and own values.
class StateDigests {
 public:
  /// Collective: each replica reads what it holds, once. Unless the `purpose` is a save, that is only what could have
  /// drifted, and of `own` only the sizes.
  StateDigests(const StateCore& state, const OwnValues& own, Purpose purpose)
      : state_{&state}, all_(state.replica.size() * (state.listing.tensors.size() + own.size())) {
    const bool is_save = purpose == Purpose::save;
    const std::size_t first = state.replica.rank() * (all_.size() / state.replica.size());
    const auto add = [&](const std::string& name, const TensorDigest& digest) {
      all_[first + places_.size()] = digest;
      places_.emplace(name, places_.size());
    };
    state.memory.synchronize();
    WindowedTransfer transfer{state, purpose};
    for (const auto& [name, tensor] : state.listing.tensors) {
      const bool may_drift = tensor.has_copies && state.replica.size() > 1;
      add(name, is_save || may_drift ? read(tensor, transfer, is_save) : TensorDigest{});
    }
    for (const auto& [name, value] : own) {
      const std::span<const std::byte> bytes = value.bytes();
      add(name, is_save ? TensorDigest{bytes.size(), count_not_finite(value.dtype, bytes), crc32c(bytes)}
                        : TensorDigest{bytes.size()});
    }
    state.replica.gather_in_place(std::as_writable_bytes(std::span{all_}), purpose);
  }

  [[nodiscard]] const TensorDigest& on(std::size_t rank, const std::string& name) const {
    return all_[(rank * places_.size()) + places_.at(name)];
  }

  /// Of the global tensor, as its first holders have it.
  [[nodiscard]] TensorDigest whole(const std::string& name) const {
    TensorDigest merged{.bytes = state_->listing.tensors.at(name).total_bytes()};
    for (std::size_t rank = 0; rank < state_->replica.size(); ++rank) {
      const TensorDigest& part = on(rank, name);
      if (part.first_holder != rank) continue;
      merged.not_finite += part.not_finite;
      merged.crc ^= part.crc;
    }
    merged.crc = SliceCrc::whole(merged.crc, merged.bytes);
    return merged;
  }

  /// The ranks on which a replicated tensor differs from the chief's.
  [[nodiscard]] Ranks unlike_chief(const std::string& name) const {
    Ranks ranks;
    for (std::size_t rank = 1; rank < state_->replica.size(); ++rank) {
      if (on(rank, name).crc != on(0, name).crc) ranks.push_back(rank);
    }
    return ranks;
  }

  /// The ranks without the most common checksum of their slice; or, if there are none, of their island's whole tensor.
  [[nodiscard]] std::vector<int> minority_in(const std::string& name) const {
    const Listing& listing = state_->listing;
    const std::size_t replicas = state_->replica.size();
    std::vector<Vote> votes;
    votes.reserve(replicas);
    for (std::size_t rank = 0; rank < replicas; ++rank)
      votes.emplace_back((listing.island_for(name, rank) * replicas) + on(rank, name).first_equal, on(rank, name).crc);
    std::vector<int> ranks = minority_of(votes);
    if (!ranks.empty() || !listing.tensors.at(name).is_in_each_island) return ranks;

    std::vector<std::uint32_t> by_island(replicas);
    for (std::size_t rank = 0; rank < replicas; ++rank) {
      if (on(rank, name).is_first_in_island != 0) by_island[listing.islands[rank]] ^= on(rank, name).crc;
    }
    for (std::size_t rank = 0; rank < replicas; ++rank)
      votes[rank] = {listing.island_for(name, rank), by_island[listing.islands[rank]]};
    return minority_of(votes);
  }

  /// Each tensor that differs between replicas that hold the same elements.
  [[nodiscard]] Differences drift() const {
    Differences differences;
    for (const auto& [name, tensor] : state_->listing.tensors) {
      const std::vector<int> ranks = tensor.has_copies ? minority_in(name) : std::vector<int>{};
      if (!ranks.empty()) differences.add(name, "differs on " + name_replicas(ranks));
    }
    return differences;
  }

  /// `outcome` is a sentence on what has become of the state, or nothing. @throws Drift if there is any.
  void require_no_drift(std::string_view outcome = {}) const {
    const Differences differences = drift();
    if (differences.empty()) return;
    throw Drift{text("replicated tensors have drifted apart. ", outcome,
                     "Look for a gradient that is not reduced, or an update that depends on the rank or the machine:",
                     differences.lines())};
  }

 private:
  /// What a rank has a checksum of, and that checksum.
  using Vote = std::pair<std::size_t, std::uint32_t>;

  /// Of equally common checksums, the lowest rank's is right.
  [[nodiscard]] static std::vector<int> minority_of(const std::vector<Vote>& votes) {
    std::map<Vote, std::size_t> counts;
    for (const Vote& vote : votes) ++counts[vote];
    std::map<std::size_t, Vote> usual;
    for (const Vote& vote : votes) {
      Vote& best = usual.try_emplace(vote.first, vote).first->second;
      if (counts[vote] > counts[best]) best = vote;
    }
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < votes.size(); ++rank) {
      if (votes[rank] != usual[votes[rank].first]) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  [[nodiscard]] TensorDigest read(const ListedTensor& tensor, WindowedTransfer& transfer, bool is_save) const {
    const bool counts = is_save && tensor.first_holder == state_->replica.rank();
    TensorDigest digest{.first_holder = static_cast<std::uint32_t>(tensor.first_holder),
                        .first_equal = static_cast<std::uint32_t>(tensor.first_equal),
                        .is_first_in_island = tensor.is_first_in_island ? 1U : 0U};
    SliceCrc crc{tensor.layout, tensor.element_bytes()};
    transfer.read_held(tensor, [&](std::span<const std::byte> bytes) {
      crc.add(bytes);
      if (counts) digest.not_finite += count_not_finite(tensor.dtype, bytes);
    });
    digest.crc = crc.finish();
    return digest;
  }

  const StateCore* state_;
  std::vector<TensorDigest> all_;  // by rank, and then by place
  std::map<std::string, std::size_t> places_;
};

}  // namespace lockstep::detail
