// A trainer's named tensors, agreed between the replicas.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/crc32c.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/layout_check.hpp>
#include <lockstep/train/state/peers.hpp>
#include <lockstep/train/state/windows.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

struct StateCore {
  StateCore(StatePeers own_peers, Listing own_listing) : peers{std::move(own_peers)}, listing{std::move(own_listing)} {}

  StatePeers peers;
  Listing listing;
  /// On the chief, by folder: the number of the checkpoint that this was last restored from or saved as.
  mutable std::map<std::string, std::uint64_t> checkpoints{};
  /// On all replicas: the number of the checkpoint that this was restored from, by this group or one before it.
  mutable std::uint64_t origin = 0;
};

/// The ranks whose value is not the most common one. Among equally common ones, the lowest rank's counts as right.
[[nodiscard]] inline std::vector<int> odd_ones_out(const std::vector<std::uint32_t>& values) {
  std::map<std::uint32_t, std::size_t> votes;
  for (const std::uint32_t value : values) ++votes[value];
  const std::uint32_t usual = *std::ranges::max_element(values, {}, [&](std::uint32_t value) { return votes[value]; });
  std::vector<int> ranks;
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    if (values[rank] != usual) ranks.push_back(static_cast<int>(rank));
  }
  return ranks;
}

struct StateAccess;

}  // namespace detail

/// All that a trainer needs to go on, for `Checkpoints` and `load_tensors`. It refers to the trainer's memory and to
/// the replica, which must outlive its use. Copies share one list.
///
///     lockstep::TensorList tensors;
///     tensors.replicated("weights", weights, {784, 10}).own("dropout", generator);
///     const lockstep::State state{replica, tensors};
class State {
 public:
  /// Collective: checks that all replicas list the same tensors, and gives them the chief's replicated ones. On a GPU,
  /// `stream` is the one that the tensors are computed on: this and all later uses of the state wait for it.
  /// @throws ConfigError, on all replicas, that lists the differences, or names a tensor whose slices do not add up.
  template <Replica R>
  State(R& replica, TensorList tensors, detail::StreamOf<R> stream = {})
      : core_{agreed(detail::StatePeers{replica, stream}, std::move(tensors.listing_))} {}

  /// Collective: compares the bits of the replicated tensors, by their CRC-32C. It reads them all once.
  /// @throws Drift, on all replicas, that names each tensor that differs and the replicas that are in the minority.
  /// The job can go on.
  void check_drift() const {
    const detail::StatePeers& peers = core_->peers;
    const detail::Listing& listing = core_->listing;
    peers.agree(nullptr, detail::Purpose::check_drift);
    peers.synchronize();
    detail::Windows windows{peers};
    std::vector<std::uint32_t> own;
    for (const auto& [name, tensor] : listing.tensors) {
      std::uint32_t& crc = own.emplace_back();
      if (!tensor.is_sliced) windows.read_held(tensor, [&](auto bytes) { crc = detail::crc32c(bytes, crc); });
    }
    const auto all = peers.gather(own, SIZE_MAX, "checksums");
    detail::Differences differences;
    std::vector<std::uint32_t> crcs(all.size());
    for (std::size_t index = 0; const auto& entry : listing.tensors) {
      for (std::size_t rank = 0; rank < all.size(); ++rank) crcs[rank] = all[rank].at(index);
      const std::vector<int> ranks = detail::odd_ones_out(crcs);
      if (!ranks.empty()) differences.add(entry.first, "differs on " + detail::name_replicas(ranks));
      ++index;
    }
    if (differences.empty()) return;
    throw Drift{
        "replicated tensors have drifted apart. Look for a gradient that is not reduced, or an update that "
        "depends on the rank or the machine:" +
        differences.lines()};
  }

 private:
  friend struct detail::StateAccess;

  [[nodiscard]] static std::shared_ptr<const detail::StateCore> agreed(const detail::StatePeers& peers,
                                                                       detail::Listing listing) {
    peers.synchronize();
    detail::require_same_listing(peers, listing);
    for (auto& [name, tensor] : listing.tensors) {
      if (tensor.is_sliced) detail::require_tiling(peers, name, tensor);
    }
    for (const auto& [name, tensor] : listing.tensors) {
      if (!tensor.is_sliced) peers.broadcast(tensor);
    }
    peers.synchronize();
    return std::make_shared<const detail::StateCore>(peers, std::move(listing));
  }

  std::shared_ptr<const detail::StateCore> core_;
};

namespace detail {

struct StateAccess {
  [[nodiscard]] static const StateCore& core_of(const State& state) noexcept { return *state.core_; }
};

}  // namespace detail
}  // namespace lockstep
