// Ordered streams of bytes to and from other ranks, made of MPI messages.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/interop/detail/mpi/allocations.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/interop/detail/mpi/receiver.hpp>
#include <lockstep/interop/detail/mpi/sender.hpp>
#include <lockstep/interop/detail/mpi/shared_slots.hpp>
#include <lockstep/interop/detail/mpi/stream_end.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The byte streams of one `Channel`, whose members it has. MPI cannot take a transfer back, so after a failure it may
/// use a buffer at any later time. It therefore writes only to slots of our own, and reads those or `MpiAllocations`.
///
/// On one computer, a long payload stays in the sender's `SharedSlots`, and MPI carries only its `MpiFrame`.
class MpiStreams {
 public:
  /// The ranks on `shared_computer` are offered shared slots.
  MpiStreams(MPI_Comm communicator, const Topology& topology, const std::vector<StreamName>& names, Health& health,
             const MpiAllocations& allocations, std::optional<std::size_t> shared_computer)
      : allocations_{&allocations},
        slot_bytes_{MpiStreamEnd::kSlotExtra +
                    (std::clamp(4 * kMiB / kMpiSlots / names.size(), 32 * kKiB / kMpiSlots, 256 * kKiB) / kCacheLine *
                     kCacheLine)},
        memory_{std::make_unique<std::shared_ptr<std::byte>>(
            allocate_private(names.size() * 2 * kMpiSlots * slot_bytes_))} {
    std::byte* slots = memory_->get();
    for (const StreamName& name : names) {
      const auto next_end = [&] {
        return MpiStreamEnd{communicator,
                            static_cast<int>(name.worker),
                            kFirstMpiDataTag + static_cast<int>(name.number),
                            &topology,
                            &health,
                            std::exchange(slots, slots + (kMpiSlots * slot_bytes_)),
                            slot_bytes_};
      };
      peers_.push_back({.sender = MpiSender{next_end()},
                        .receiver = MpiReceiver{next_end()},
                        .may_share = topology.workers()[name.worker].computer == shared_computer});
    }
  }

  /// As `Channel::slot_bytes`.
  [[nodiscard]] std::size_t body_bytes() const noexcept { return slot_bytes_ - MpiStreamEnd::kSlotExtra; }

  [[nodiscard]] MpiReceiver& from(std::size_t stream) { return peers_[stream].receiver; }

  [[nodiscard]] std::span<std::byte> room(std::size_t stream, std::size_t bytes) {
    return peers_[stream].sender.room(bytes);
  }

  std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) {
    Peer& peer = peers_[stream];
    if (body.size() >= MpiSender::kLeastShared && std::exchange(peer.may_share, false)) offer_shared_slots(stream);
    if (peer.sender.would_lend(body.size())) peer.sender.lend(allocations_->owner_of(body.data()));
    if (!std::exchange(peer.is_sending, true)) sending_.push_back(stream);
    return peer.sender.send(head, body);
  }

  [[nodiscard]] std::optional<std::size_t> unsent() {
    for (; !sending_.empty(); sending_.pop_back()) {
      Peer& peer = peers_[sending_.back()];
      if (!peer.sender.are_all_sent()) return sending_.back();
      peer.is_sending = false;
    }
    return std::nullopt;
  }

  /// Takes back what it can, and says whether that was everything.
  bool close() noexcept {
    bool is_clean = true;
    for (Peer& peer : peers_) {
      is_clean &= peer.sender.close();
      is_clean &= peer.receiver.close();
    }
    if (!is_clean) leak_to_mpi(memory_);
    return is_clean;
  }

 private:
  struct Peer {
    MpiSender sender;
    MpiReceiver receiver;
    bool may_share = false;  ///< Until the offer is made.
    bool is_sending = false;
  };

  void offer_shared_slots(std::size_t stream) {
    const std::size_t each = round_up(SharedSlots::bytes_for(slot_bytes_), 2 * kCacheLine);
    if (!segment_) segment_ = SharedSegment::make(peers_.size() * each);
    if (segment_->memory) peers_[stream].sender.offer(SharedSlots::make(*segment_, stream * each, slot_bytes_));
  }

  const MpiAllocations* allocations_;
  std::size_t slot_bytes_;
  std::unique_ptr<std::shared_ptr<std::byte>> memory_;
  std::vector<Peer> peers_;
  std::vector<std::size_t> sending_;
  std::optional<SharedSegment> segment_;  // from the first offer on
};

}  // namespace lockstep::detail
