// Which replica gets which GPU, as a pure function of what each can see.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/inventory.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// What one replica tells the others. GPUs go by their UUIDs, since ordinals and host names mean different things in
/// containers and under CUDA_VISIBLE_DEVICES.
struct GpuOffer {
  static constexpr std::int32_t kAny = -1;

  std::int32_t asked = kAny;  ///< The ordinal from the option `devices`.
  std::int32_t visible = 0;
  std::int32_t nccl_version = 0;
  std::int32_t checks_calls = 0;
  std::uint64_t nccl_host = 0;  ///< A digest of NCCL_HOSTID. NCCL lets processes share a GPU if theirs differ.
  std::uint64_t host_name = 0;  ///< A digest.
  std::array<std::uint64_t, kMaxGpus> gpus{};  ///< By ordinal, a digest of the UUID.
};

/// The assignment of GPUs to replicas. Those that name a GPU get it, and each other gets its least used one.
class Placement {
 public:
  /// @throws ConfigError, the same on all replicas, if the offers do not go together.
  Placement(std::span<const GpuOffer> offers, const Topology& topology)
      : offers_{offers}, topology_{&topology}, ordinals_(offers.size()) {
    for (std::size_t rank = 0; rank < offers.size(); ++rank) {
      require_like_chief(rank);
      if (offers[rank].asked != GpuOffer::kAny) take(rank, offers[rank].asked);
    }
    for (std::size_t rank = 0; rank < offers.size(); ++rank) {
      if (offers[rank].asked == GpuOffer::kAny) take(rank, least_used(rank));
    }
  }

  [[nodiscard]] int ordinal(int rank) const { return ordinals_[static_cast<std::size_t>(rank)]; }
  /// Whether replicas of one process share a GPU, which NCCL refuses.
  [[nodiscard]] bool rules_out_nccl() const noexcept { return rules_out_nccl_; }

  /// Whether NCCL sees several hosts, and so needs a network.
  [[nodiscard]] bool spans_hosts() const {
    return std::ranges::any_of(offers_, [this](const GpuOffer& offer) {
      return offer.nccl_host != offers_.front().nccl_host || offer.host_name != offers_.front().host_name;
    });
  }

 private:
  [[nodiscard]] std::string name(std::size_t rank) const { return topology_->replica_name(static_cast<int>(rank)); }

  [[nodiscard]] std::vector<std::size_t>& users(std::size_t rank, int ordinal) {
    return users_[offers_[rank].gpus.at(static_cast<std::size_t>(ordinal))];
  }

  void require_like_chief(std::size_t rank) const {
    const GpuOffer& chief = offers_.front();
    if (offers_[rank].nccl_version < kOldestNccl) {
      throw ConfigError{text(name(rank), " has ", nccl_name(offers_[rank].nccl_version),
                             ", but lockstep needs NCCL 2.27 or later: older ones crash when a worker dies in set-up. "
                             "Install a newer libnccl.so.2; ldd shows which one a program loads.")};
    }
    if (offers_[rank].nccl_version != chief.nccl_version) {
      throw ConfigError{text(name(0), " has ", nccl_name(chief.nccl_version), ", but ", name(rank), " has ",
                             nccl_name(offers_[rank].nccl_version),
                             ". All workers need the same libnccl.so.2; ldd shows which one a program loads.")};
    }
    if (offers_[rank].checks_calls != chief.checks_calls) {
      throw ConfigError{text("the option gpu.check_calls must be the same on all workers, but ", name(rank),
                             " differs from ", name(0))};
    }
  }

  [[nodiscard]] int least_used(std::size_t rank) {
    int best = 0;
    for (int ordinal = 1; ordinal < offers_[rank].visible; ++ordinal) {
      if (users(rank, ordinal).size() < users(rank, best).size()) best = ordinal;
    }
    return best;
  }

  void take(std::size_t rank, int ordinal) {
    for (const std::size_t other : users(rank, ordinal)) {
      if (offers_[other].nccl_host != offers_[rank].nccl_host) continue;
      rules_out_nccl_ = true;
      if (topology_->workers().size() == 1) continue;
      throw ConfigError{
          text(name(std::min(other, rank)), " and ", name(std::max(other, rank)), " would share a GPU (", name(rank),
               " sees ", counted(offers_[rank].visible, "GPU"),
               "), which NCCL refuses. Start no more replicas on a host than it has GPUs, and check ",
               "CUDA_VISIBLE_DEVICES and the option devices. For a test, workers can share a GPU if each ",
               "has a different NCCL_HOSTID.")};
    }
    users(rank, ordinal).push_back(rank);
    ordinals_[rank] = ordinal;
  }

  std::span<const GpuOffer> offers_;
  const Topology* topology_;
  std::vector<int> ordinals_;
  std::map<std::uint64_t, std::vector<std::size_t>> users_;
  bool rules_out_nccl_ = false;
};

}  // namespace lockstep::detail
