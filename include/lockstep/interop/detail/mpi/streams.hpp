// Ordered streams of bytes to and from other ranks, made of MPI messages.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/bytes.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/interop/detail/mpi/shared_slots.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The byte streams of one `Channel`, through staging slots of our own. MPI cannot take a transfer back, so a call that
/// had lent it the user's buffer could not throw; and the same few slots stay registered with the network card.
///
/// On one computer, a long payload stays in the sender's `SharedSlots`, and MPI carries only its `Frame`.
class MpiStreams {
 public:
  /// The ranks on `shared_computer` are offered shared slots.
  MpiStreams(MPI_Comm communicator, const Topology& topology, const std::vector<StreamName>& names, Health& health,
             std::optional<std::size_t> shared_computer)
      : communicator_{communicator},
        topology_{&topology},
        health_{&health},
        peers_(names.begin(), names.end()),
        slot_bytes_{kSlotExtra + (std::clamp(kMiB / peers_.size(), 8 * kKiB, 256 * kKiB) / kCacheLine * kCacheLine)},
        memory_{
            std::make_unique<std::shared_ptr<std::byte>>(allocate_private(peers_.size() * 2 * kSlots * slot_bytes_))} {
    for (Peer& peer : peers_) {
      peer.may_share = topology.workers()[static_cast<std::size_t>(peer.rank)].computer == shared_computer;
    }
  }

  /// As `Channel::slot_bytes`.
  [[nodiscard]] std::size_t body_bytes() const noexcept { return slot_bytes_ - kSlotExtra; }

  /// As in `Channel`.
  std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) {
    Peer& peer = peers_[stream];
    const std::size_t index = peer.next_send;
    if ((head.empty() && body.empty()) || !is_over(peer.sends[index], stream, MPI_STATUS_IGNORE)) return 0;
    const std::size_t room = slot_bytes_ - sizeof(Frame);
    head = head.first(std::min(head.size(), room));
    body = body.first(std::min(body.size(), room - head.size()));
    const std::size_t bytes = head.size() + body.size();
    if (bytes >= kLeastShared && std::exchange(peer.may_share, false)) offer_shared_slots(stream);
    const bool is_shared = bytes >= kLeastShared && peer.outgoing.are_attached();
    if (is_shared && peer.outgoing.is_full(index)) return 0;

    std::byte* const slot = slot_of(stream, index);
    const Frame frame{.slots = peer.outgoing.name(), .shared_bytes = is_shared ? bytes : 0};
    std::memcpy(slot, &frame, sizeof frame);
    std::byte* const payload = is_shared ? peer.outgoing.data(index) : slot + sizeof frame;
    copy_bytes(payload, head.data(), head.size());
    copy_bytes(payload + head.size(), body.data(), body.size());
    if (is_shared) peer.outgoing.set_full(index, true);
    require(MPI_Isend(slot, static_cast<int>(sizeof frame + bytes - frame.shared_bytes), MPI_BYTE, peer.rank, peer.tag,
                      communicator_, &peer.sends[index]),
            stream);
    peer.next_send = (index + 1) % kSlots;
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
  [[nodiscard]] std::span<const std::byte> peek(std::size_t stream) {
    Peer& peer = peers_[stream];
    if (!peer.unread.empty()) return peer.unread;
    for (std::size_t slot = 0; !peer.has_posted_receives && slot < kSlots; ++slot) post(stream, slot);
    peer.has_posted_receives = true;
    MPI_Status status{};
    if (!is_over(peer.receives[peer.next_receive], stream, &status)) return {};
    int bytes = 0;
    require(MPI_Get_count(&status, MPI_BYTE, &bytes), stream);

    const std::byte* const slot = slot_of(stream, kSlots + peer.next_receive);
    Frame frame;
    std::memcpy(&frame, slot, sizeof frame);
    if (frame.slots.segment >= 0 && !std::exchange(peer.has_been_offered, true)) {
      peer.incoming = SharedSlots::attach(frame.slots, slot_bytes_);
    }
    peer.reads_shared = frame.shared_bytes != 0;
    peer.unread = {slot + sizeof frame, static_cast<std::size_t>(bytes) - sizeof frame};
    if (peer.reads_shared) peer.unread = {peer.incoming.data(peer.next_receive), frame.shared_bytes};
    return peer.unread;
  }

  /// As in `Channel`.
  void skip(std::size_t stream, std::size_t bytes) {
    Peer& peer = peers_[stream];
    peer.unread = peer.unread.subspan(bytes);
    if (bytes == 0 || !peer.unread.empty()) return;
    if (peer.reads_shared) peer.incoming.set_full(peer.next_receive, false);
    post(stream, peer.next_receive);
    peer.next_receive = (peer.next_receive + 1) % kSlots;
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
  static constexpr std::size_t kSlots = kMpiSlots;
  /// Room for the frame and a head, beside a body of a round size.
  static constexpr std::size_t kSlotExtra = 2 * kCacheLine;
  /// MPI sends less than this at once, with the frame.
  static constexpr std::size_t kLeastShared = 2 * kKiB;
  using Requests = std::array<MPI_Request, kSlots>;

  /// The start of each MPI message. The payload follows, unless it is in the shared slot of the same number.
  struct Frame {
    SharedSlotsName slots;
    std::uint64_t shared_bytes = 0;
  };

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
    SharedSlots outgoing;
    SharedSlots incoming;
    bool is_sending = false;
    bool has_posted_receives = false;
    bool may_share = false;  ///< Until the offer is made.
    bool has_been_offered = false;
    bool reads_shared = false;
  };

  [[nodiscard]] std::byte* slot_of(std::size_t stream, std::size_t slot) const {
    return memory_->get() + (((stream * 2 * kSlots) + slot) * slot_bytes_);
  }

  void post(std::size_t stream, std::size_t slot) {
    require(MPI_Irecv(slot_of(stream, kSlots + slot), static_cast<int>(slot_bytes_), MPI_BYTE, peers_[stream].rank,
                      peers_[stream].tag, communicator_, &peers_[stream].receives[slot]),
            stream);
  }

  void offer_shared_slots(std::size_t stream) {
    const std::size_t each = round_up(SharedSlots::bytes_for(slot_bytes_), 2 * kCacheLine);
    if (!segment_) segment_ = SharedSegment::make(peers_.size() * each);
    if (segment_->memory) peers_[stream].outgoing = SharedSlots::make(*segment_, stream * each, slot_bytes_);
  }

  /// From one message at most, so that what it returns is still in the cache when it is used.
  std::size_t take(std::size_t stream, std::span<std::byte> into) {
    if (into.empty()) return 0;
    const std::span<const std::byte> unread = peek(stream);
    const std::size_t taken = std::min(into.size(), unread.size());
    copy_bytes(into.data(), unread.data(), taken);
    skip(stream, taken);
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
  std::optional<SharedSegment> segment_;  // from the first offer on
  std::unique_ptr<std::shared_ptr<std::byte>> memory_;
};

}  // namespace lockstep::detail
