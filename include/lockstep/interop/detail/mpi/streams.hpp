// Ordered streams of bytes to and from other ranks, made of MPI messages.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The byte streams of one `Channel`, through staging slots of our own. MPI cannot take a send back, so a call that
/// had lent it the user's buffer could not throw; and the same few slots stay registered with the network card.
class MpiStreams {
 public:
  MpiStreams(MPI_Comm communicator, const Topology& topology, const std::vector<StreamName>& names, Health& health)
      : communicator_{communicator},
        topology_{&topology},
        health_{&health},
        peers_(names.begin(), names.end()),
        slot_bytes_{std::clamp(kMiB / peers_.size(), 8 * kKiB, 256 * kKiB) / kCacheLine * kCacheLine},
        memory_{
            std::make_unique<std::shared_ptr<std::byte>>(allocate_private(peers_.size() * 2 * kSlots * slot_bytes_))} {}

  /// As in `Channel`.
  std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) {
    Peer& peer = peers_[stream];
    if ((head.empty() && body.empty()) || !is_over(peer.sends[peer.next_send], stream, MPI_STATUS_IGNORE)) return 0;
    head = head.first(std::min(head.size(), slot_bytes_));
    body = body.first(std::min(body.size(), slot_bytes_ - head.size()));
    std::byte* const slot = slot_of(stream, peer.next_send);
    std::copy(body.begin(), body.end(), std::copy(head.begin(), head.end(), slot));
    const std::size_t bytes = head.size() + body.size();
    require(MPI_Isend(slot, static_cast<int>(bytes), MPI_BYTE, peer.rank, peer.tag, communicator_,
                      &peer.sends[peer.next_send]),
            stream);
    peer.next_send = (peer.next_send + 1) % kSlots;
    if (!peer.is_sending) sending_.push_back(stream);
    peer.is_sending = true;
    return bytes;
  }

  /// As in `Channel`.
  std::size_t receive(std::size_t stream, std::span<std::byte> head, std::span<std::byte> body) {
    const std::size_t taken = take(stream, head);
    return taken < head.size() ? taken : taken + take(stream, body);
  }

  /// As in `Channel`.
  [[nodiscard]] std::optional<std::size_t> unsent() {
    for (; !sending_.empty(); sending_.pop_back()) {
      const std::size_t stream = sending_.back();
      for (MPI_Request& send : peers_[stream].sends) {
        if (!is_over(send, stream, MPI_STATUS_IGNORE)) return stream;
      }
      peers_[stream].is_sending = false;
    }
    return std::nullopt;
  }

  /// Takes back what it can, and says whether that was everything.
  bool close() noexcept {
    bool is_clean = true;
    for (Peer& peer : peers_) {
      for (MPI_Request& send : peer.sends) is_clean &= drop_request(send, false);
      for (MPI_Request& receive : peer.receives) is_clean &= drop_request(receive, true);
    }
    if (!is_clean) leak_to_mpi(memory_);
    return is_clean;
  }

 private:
  /// In each direction, so that copying overlaps the transfer.
  static constexpr std::size_t kSlots = 4;
  using Requests = std::array<MPI_Request, kSlots>;

  struct Peer {
    explicit Peer(const StreamName& name)
        : rank{static_cast<int>(name.worker)}, tag{kFirstMpiDataTag + static_cast<int>(name.number)} {
      sends.fill(MPI_REQUEST_NULL);
      receives.fill(MPI_REQUEST_NULL);
    }

    int rank;
    int tag;
    Requests sends{};
    Requests receives{};  ///< Posted in the order of their slots, which is the order that messages match them in.
    std::size_t next_send = 0;
    std::size_t next_receive = 0;
    std::span<const std::byte> unread;  ///< Of the message in the slot `next_receive`.
    bool is_sending = false;
    bool has_posted_receives = false;
  };

  [[nodiscard]] std::byte* slot_of(std::size_t stream, std::size_t slot) const {
    return memory_->get() + (((stream * 2 * kSlots) + slot) * slot_bytes_);
  }

  void post(std::size_t stream, std::size_t slot) {
    require(MPI_Irecv(slot_of(stream, kSlots + slot), static_cast<int>(slot_bytes_), MPI_BYTE, peers_[stream].rank,
                      peers_[stream].tag, communicator_, &peers_[stream].receives[slot]),
            stream);
  }

  /// From one message at most, so that what it returns is still in the cache when it is summed.
  std::size_t take(std::size_t stream, std::span<std::byte> into) {
    Peer& peer = peers_[stream];
    if (into.empty()) return 0;
    for (std::size_t slot = 0; !peer.has_posted_receives && slot < kSlots; ++slot) post(stream, slot);
    peer.has_posted_receives = true;
    if (peer.unread.empty()) {
      MPI_Status status{};
      if (!is_over(peer.receives[peer.next_receive], stream, &status)) return 0;
      int bytes = 0;
      require(MPI_Get_count(&status, MPI_BYTE, &bytes), stream);
      peer.unread = {slot_of(stream, kSlots + peer.next_receive), static_cast<std::size_t>(bytes)};
    }
    const std::size_t taken = std::min(into.size(), peer.unread.size());
    std::copy_n(peer.unread.data(), taken, into.data());
    peer.unread = peer.unread.subspan(taken);
    if (peer.unread.empty()) {
      post(stream, peer.next_receive);
      peer.next_receive = (peer.next_receive + 1) % kSlots;
    }
    return taken;
  }

  [[nodiscard]] bool is_over(MPI_Request& request, std::size_t stream, MPI_Status* status) {
    int is_done = 1;
    if (request != MPI_REQUEST_NULL) require(MPI_Test(&request, &is_done, status), stream);
    return is_done != 0;
  }

  void require(int code, std::size_t stream) {
    if (code == MPI_SUCCESS) return;
    health_->report(
        {Failure::Kind::peer_lost,
         text("MPI could not exchange data with ",
              topology_->worker_name(static_cast<std::size_t>(peers_[stream].rank)), ": ", mpi_error_text(code))});
    health_->raise();
  }

  MPI_Comm communicator_;
  const Topology* topology_;
  Health* health_;
  std::vector<Peer> peers_;
  std::vector<std::size_t> sending_;
  std::size_t slot_bytes_;
  std::unique_ptr<std::shared_ptr<std::byte>> memory_;
};

}  // namespace lockstep::detail
