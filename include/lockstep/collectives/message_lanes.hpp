// Moving one message, through a mailbox or over a stream.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/mailboxes.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

/// One end of a message, and how far it has come.
struct MessageTransfer {
  static constexpr std::size_t kNone = SIZE_MAX;

  MessageTransfer(const PointToPoint& call, std::uint64_t number, Purpose purpose)
      : message{&call},
        payload{static_cast<std::byte*>(call.data), purpose == Purpose::on_device ? 0 : call.bytes()},
        own{.number = number, .count = call.count, .type = call.type, .purpose = purpose} {}

  /// Even to a peer, and odd from one.
  [[nodiscard]] std::size_t lane() const noexcept {
    return (2 * static_cast<std::size_t>(message->peer)) + (message->is_send() ? 0 : 1);
  }

  const PointToPoint* message;
  std::span<std::byte> payload;
  Descriptor own;
  std::size_t next = kNone;  ///< The one after it in its lane.
  std::size_t moved = 0;     ///< Bytes of the payload.

  // Through a mailbox.
  bool has_begun = false;
  std::size_t ring = 0;            ///< Which of the sender's.
  std::uint64_t taken_before = 0;  ///< The mailbox's count at its start.

  // Over a stream.
  Descriptor theirs{};
  std::size_t header_sent = 0;
  std::size_t header_received = 0;
};

/// A replica's place in its group, and the words for its messages.
struct MessageEnds {
  const Topology* topology = nullptr;
  int rank = 0;
  Health* health = nullptr;

  /// "message #3, send(float x 10, to 1)". The peer is the rank that the user gave.
  [[nodiscard, gnu::cold]] std::string describe(const MessageTransfer& transfer) const {
    return text("message #", transfer.own.number, topology->in_group(), ", ",
                call(transfer.own, transfer.message->is_send(), transfer.message->peer));
  }

  /// Fails the job unless the other end has the same message.
  void require_same(const MessageTransfer& transfer, const Descriptor& theirs) const {
    if (transfer.own != theirs) [[unlikely]]
      fail(transfer, theirs);
  }

 private:
  [[nodiscard]] static std::string call(const Descriptor& message, bool is_send, int peer) {
    std::string words = text(is_send ? "send(" : "receive(", name_of(message.type), " x ", message.count,
                             is_send ? ", to " : ", from ", peer, ")");
    if (message.purpose == Purpose::as_named) return words;
    if (message.purpose == Purpose::on_device) return words + " on GPU memory";
    return words + " for " + (message.purpose == Purpose::all_to_all ? "all_to_all" : detail::describe(message));
  }

  /// It reads the same whichever end finds it.
  [[noreturn, gnu::cold]] void fail(const MessageTransfer& transfer, const Descriptor& theirs) const {
    std::pair sender{rank, transfer.own};
    std::pair receiver{transfer.message->peer, theirs};
    if (!transfer.message->is_send()) std::swap(sender, receiver);
    health->report(
        {Failure::Kind::mismatch,
         text("message #", theirs.number, topology->in_group(), " differs: ", topology->replica_name(sender.first),
              " is at ", call(sender.second, true, receiver.first), ", but ", topology->replica_name(receiver.first),
              " is at ", call(receiver.second, false, sender.first),
              ". Messages from one replica to another are matched in order, and both ends must give the "
              "same type and count.")});
    health->raise();
  }
};

/// One step of a message between hosts. Each end sends its descriptor, and the sender its payload behind that. So the
/// payload waits for no round trip, and yet a send ends only once its receiver has come.
[[nodiscard]] inline Progress advance_on(Channel& channel, const MessageEnds& ends, MessageTransfer& transfer) {
  constexpr std::size_t kHeader = sizeof(Descriptor);
  const bool sends = transfer.message->is_send();
  const auto rest = [&](bool is_its_way) {
    return is_its_way ? transfer.payload.subspan(transfer.moved) : std::span<std::byte>{};
  };
  const auto count = [&](std::size_t& header, std::size_t bytes) {
    const std::size_t of_header = std::min(bytes, kHeader - header);
    header += of_header;
    transfer.moved += bytes - of_header;
    return bytes != 0;
  };
  bool moved = false;
  if (transfer.header_sent < kHeader || !rest(sends).empty()) {
    const auto head = std::as_bytes(std::span{&transfer.own, 1}).subspan(transfer.header_sent);
    moved |= count(transfer.header_sent, channel.send(transfer.lane(), head, rest(sends)));
  }
  if (transfer.header_received < kHeader || !rest(!sends).empty()) {
    const auto head = std::as_writable_bytes(std::span{&transfer.theirs, 1}).subspan(transfer.header_received);
    moved |= count(transfer.header_received, channel.receive(transfer.lane(), head, rest(!sends)));
    if (transfer.header_received == kHeader) ends.require_same(transfer, transfer.theirs);
  }
  const bool is_done = transfer.header_sent + transfer.header_received == 2 * kHeader && rest(true).empty();
  return is_done ? Progress::done : moved ? Progress::moved : Progress::blocked;
}

/// The steps of messages within a host. In one process the receiver copies from the sender's own buffer. Between two,
/// the payload goes through a ring in the sender's staging buffer.
class MailboxLanes {
 public:
  MailboxLanes(const MessageEnds& ends, const Mailboxes& mailboxes, const Tuning& tuning)
      : ends_{&ends}, mailboxes_{&mailboxes}, self_{ends.topology->place(ends.rank)}, tuning_{&tuning} {}

  /// Whether it needs a ring of this replica's.
  [[nodiscard]] bool is_staged(const MessageTransfer& transfer) const {
    return transfer.message->is_send() && peer_of(transfer).worker != self_.worker;
  }

  /// Starts a batch that needs this many rings.
  void begin(std::size_t rings) noexcept {
    capacity_ = rings <= 1 ? Mailboxes::kStagingBytes : Mailboxes::kStagingBytes / rings;
    if (capacity_ > kCacheLine) capacity_ -= capacity_ % kCacheLine;
    capacity_ = std::min(capacity_, kPiecesInRing * tuning_->intra_direct_chunk);
  }

  Progress advance(MessageTransfer& transfer) {
    return transfer.message->is_send() ? send(transfer) : receive(transfer);
  }

 private:
  /// So that the two copies overlap.
  static constexpr std::size_t kPiecesInRing = 4;

  [[nodiscard]] const Topology::Place& peer_of(const MessageTransfer& transfer) const {
    return ends_->topology->place(transfer.message->peer);
  }

  /// The part of a ring for the next piece, of at most `most` bytes.
  [[nodiscard]] static std::span<std::byte> piece_in(std::span<std::byte> ring, std::size_t moved, std::size_t most) {
    const std::size_t at = moved % ring.size();
    return ring.subspan(at, std::min({most, ring.size() - at, divide_up(ring.size(), kPiecesInRing)}));
  }

  Progress send(MessageTransfer& transfer) {
    const Topology::Place& peer = peer_of(transfer);
    Mailboxes::Mailbox& mailbox = mailboxes_->mailbox(self_.member, peer.member);
    const bool is_first = !std::exchange(transfer.has_begun, true);
    if (is_first) transfer.taken_before = mailbox.taken.load();
    const std::uint64_t taken = is_first ? 0 : mailbox.taken.load() - transfer.taken_before;
    if (taken > transfer.payload.size()) return Progress::done;

    std::size_t staged = 0;
    if (peer.worker != self_.worker) {
      const std::span ring{mailboxes_->staging(self_.member) + (transfer.ring * capacity_), capacity_};
      const std::size_t room = capacity_ - (transfer.moved - taken);
      const auto piece = piece_in(ring, transfer.moved, std::min(room, transfer.payload.size() - transfer.moved));
      staged = piece.size();
      copy_bytes(piece.data(), transfer.payload.data() + transfer.moved, staged);
      transfer.moved += staged;
    }
    if (is_first) {
      mailbox.message = transfer.own;
      mailbox.place = peer.worker == self_.worker ? reinterpret_cast<std::uintptr_t>(transfer.payload.data())
                                                  : transfer.ring * capacity_;
      mailbox.capacity = capacity_;
      mailbox.staged.store(transfer.moved, std::memory_order_relaxed);
      mailbox.posted.store(transfer.own.number);
    } else if (staged != 0) {
      mailbox.staged.store(transfer.moved);
    } else {
      return Progress::blocked;
    }
    mailboxes_->wake_word(peer.member).wake();
    return Progress::moved;
  }

  Progress receive(MessageTransfer& transfer) {
    const Topology::Place& peer = peer_of(transfer);
    Mailboxes::Mailbox& mailbox = mailboxes_->mailbox(peer.member, self_.member);
    if (!transfer.has_begun) {
      if (mailbox.posted.load() != transfer.own.number) return Progress::blocked;
      ends_->require_same(transfer, mailbox.message);
      transfer.has_begun = true;
      transfer.taken_before = mailbox.taken.load(std::memory_order_relaxed);
    }
    const std::span rest = transfer.payload.subspan(transfer.moved);
    std::size_t bytes = 0;
    if (peer.worker == self_.worker) {
      const PeerAccessGuard guard{*ends_->health, ends_->topology->local_rank(ends_->rank)};
      bytes = std::min(rest.size(), tuning_->intra_direct_chunk);
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      copy_bytes(rest.data(), reinterpret_cast<const std::byte*>(mailbox.place + transfer.moved), bytes);
    } else {
      const std::span ring{mailboxes_->staging(peer.member) + mailbox.place, mailbox.capacity};
      const auto piece = piece_in(ring, transfer.moved, mailbox.staged.load() - transfer.moved);
      bytes = piece.size();
      copy_bytes(rest.data(), piece.data(), bytes);
    }
    const bool is_done = bytes == rest.size();
    if (bytes == 0 && !is_done) return Progress::blocked;
    transfer.moved += bytes;
    mailbox.taken.store(transfer.taken_before + transfer.moved + (is_done ? 1 : 0));
    mailboxes_->wake_word(peer.member).wake();
    return is_done ? Progress::done : Progress::moved;
  }

  const MessageEnds* ends_;
  const Mailboxes* mailboxes_;
  Topology::Place self_;
  const Tuning* tuning_;
  std::size_t capacity_ = 0;  // of each ring in this batch
};

}  // namespace lockstep::detail
