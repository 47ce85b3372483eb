// Moving one message within a host.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/distance_probe.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/mailboxes.hpp>
#include <lockstep/collectives/message_transfer.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The steps of messages within a host. A tiny payload is in the mailbox itself. A receiver on a near core of the same
/// process copies from the sender's own buffer. All else goes through a ring in the sender's staging buffer.
class MailboxLanes {
 public:
  MailboxLanes(const MessageEnds& ends, const Mailboxes& mailboxes, const Tuning& tuning)
      : ends_{&ends},
        mailboxes_{&mailboxes},
        self_{ends.topology->place(ends.rank)},
        tuning_{&tuning},
        probes_(ends.topology->hosts()[self_.host].ranks.size(), DistanceProbe{tuning}) {}

  /// Starts a batch that sends to this many members.
  void begin(std::size_t rings) noexcept {
    has_probed_ = false;
    capacity_ = rings <= 1 ? Mailboxes::kStagingBytes : Mailboxes::kStagingBytes / rings;
    if (capacity_ > kCacheLine) capacity_ -= capacity_ % kCacheLine;
    capacity_ = std::min(capacity_, kPiecesInRing * tuning_->intra_direct_chunk);
  }

  Progress advance(MessageTransfer& transfer) {
    const Topology::Place& peer = ends_->topology->place(transfer.message->peer);
    const Progress progress = !transfer.message->is_send() ? receive(transfer, peer)
                              : transfer.has_begun         ? go_on_sending(transfer, peer)
                                                           : post(transfer, peer);
    if (progress != Progress::blocked) mailboxes_->wake_word(peer.member).wake();
    return progress;
  }

 private:
  using Mailbox = Mailboxes::Mailbox;
  using Placement = Mailboxes::Placement;

  /// So that the two copies overlap.
  static constexpr std::size_t kPiecesInRing = 4;

  [[nodiscard]] static bool is_tiny(const MessageTransfer& transfer) {
    return transfer.payload.size() <= sizeof(Mailbox::payload);
  }

  /// The part of a ring for the next piece, of at most `most` bytes.
  [[nodiscard]] static std::span<std::byte> piece_in(std::span<std::byte> ring, std::size_t moved, std::size_t most) {
    const std::size_t at = moved == 0 ? 0 : moved % ring.size();
    return ring.subspan(at, std::min({most, ring.size() - at, divide_up(ring.size(), kPiecesInRing)}));
  }

  /// Returns whether there was room, and anything left.
  bool stage(MessageTransfer& transfer, std::size_t taken) const {
    const std::span ring{mailboxes_->staging(self_.member) + (transfer.ring * capacity_), capacity_};
    const std::size_t size = transfer.payload.size();
    const auto piece =
        piece_in(ring, transfer.moved,
                 std::min({capacity_ - (transfer.moved - taken), size - transfer.moved, tuning_->piece_of(size)}));
    copy_bytes(piece.data(), transfer.payload.data() + transfer.moved, piece.size(), transfer.streams);
    transfer.moved += piece.size();
    return !piece.empty();
  }

  Progress post(MessageTransfer& transfer, const Topology::Place& peer) {
    Mailbox& mailbox = mailboxes_->mailbox(self_.member, peer.member);
    const std::size_t size = transfer.payload.size();
    transfer.has_begun = true;
    transfer.taken_before = mailbox.taken.load();
    if (is_tiny(transfer)) {
      copy_bytes(mailbox.payload.data(), transfer.payload.data(), size);
    } else {
      const bool has_probe = !has_probed_ && size >= kLeastStreamed && probes_[peer.member].is_due(size);
      has_probed_ |= has_probe;
      if (has_probe) DistanceProbe::write(mailboxes_->probe(self_.member));
      transfer.streams = size >= kLeastStreamed && mailbox.is_far.load(std::memory_order_relaxed);
      transfer.is_staged = peer.worker != self_.worker || size < kLeastStreamed || transfer.streams;
      if (transfer.is_staged) stage(transfer, 0);
      mailbox.payload = std::bit_cast<decltype(mailbox.payload)>(
          Placement{.address = transfer.is_staged ? 0 : reinterpret_cast<std::uintptr_t>(transfer.payload.data()),
                    .ring = static_cast<std::uint32_t>(transfer.ring * capacity_),
                    .capacity = static_cast<std::uint32_t>(capacity_),
                    .has_probe = has_probe ? 1U : 0U,
                    .staged = transfer.moved});
    }
    mailbox.message = transfer.own;
    mailbox.posted.store(transfer.own.number);
    return Progress::moved;
  }

  Progress go_on_sending(MessageTransfer& transfer, const Topology::Place& peer) const {
    Mailbox& mailbox = mailboxes_->mailbox(self_.member, peer.member);
    const std::uint64_t taken = mailbox.taken.load() - transfer.taken_before;
    if (taken > transfer.payload.size()) return Progress::done;
    if (!transfer.is_staged || !stage(transfer, taken)) return Progress::blocked;
    mailbox.staged.store(transfer.taken_before + transfer.moved);
    return Progress::moved;
  }

  Progress receive(MessageTransfer& transfer, const Topology::Place& peer) const {
    Mailbox& mailbox = mailboxes_->mailbox(peer.member, self_.member);
    const bool is_first = !transfer.has_begun;
    if (is_first) {
      if (mailbox.posted.load() != transfer.own.number) return Progress::blocked;
      ends_->require_same(transfer, mailbox.message);
      transfer.has_begun = true;
      transfer.taken_before = mailbox.taken.load(std::memory_order_relaxed);
    }
    if (is_tiny(transfer)) {
      copy_bytes(transfer.payload.data(), mailbox.payload.data(), transfer.payload.size());
      transfer.moved = transfer.payload.size();
    } else {
      const auto placement = std::bit_cast<Placement>(mailbox.payload);
      if (is_first && placement.has_probe != 0) {
        mailbox.is_far.store(probes_[peer.member].is_far(mailboxes_->probe(peer.member)), std::memory_order_relaxed);
      }
      const std::size_t bytes =
          placement.address != 0 ? read(transfer, placement) : unstage(transfer, placement, peer.member);
      if (bytes == 0) return Progress::blocked;
      transfer.moved += bytes;
    }
    const bool is_done = transfer.moved == transfer.payload.size();
    mailbox.taken.store(transfer.taken_before + transfer.moved + (is_done ? 1 : 0));
    return is_done ? Progress::done : Progress::moved;
  }

  [[nodiscard]] std::size_t read(const MessageTransfer& transfer, const Placement& placement) const {
    const PeerAccessGuard guard{*ends_->health, ends_->topology->local_rank(ends_->rank)};
    const std::size_t bytes = std::min(transfer.payload.size() - transfer.moved, tuning_->intra_direct_chunk);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* const source = reinterpret_cast<const std::byte*>(placement.address + transfer.moved);
    copy_bytes(transfer.payload.data() + transfer.moved, source, bytes,
               transfer.payload.size() >= tuning_->intra_uncached);
    return bytes;
  }

  [[nodiscard]] std::size_t unstage(const MessageTransfer& transfer, const Placement& placement,
                                    std::size_t sender) const {
    std::uint64_t staged = placement.staged;
    if (staged <= transfer.moved) {  // the count has a cache line of its own, which a short message need not fetch
      const std::uint64_t count = mailboxes_->mailbox(sender, self_.member).staged.load();
      if (count <= transfer.taken_before + transfer.moved) return 0;
      staged = count - transfer.taken_before;
    }
    const std::span ring{mailboxes_->staging(sender) + placement.ring, placement.capacity};
    const auto piece = piece_in(ring, transfer.moved, staged - transfer.moved);
    copy_bytes(transfer.payload.data() + transfer.moved, piece.data(), piece.size());
    return piece.size();
  }

  const MessageEnds* ends_;
  const Mailboxes* mailboxes_;
  Topology::Place self_;
  const Tuning* tuning_;
  std::vector<DistanceProbe> probes_;  // by member
  std::size_t capacity_ = 0;           // of each ring in this batch
  bool has_probed_ = false;            // in this batch: a second reader would find the probe's lines cached
};

}  // namespace lockstep::detail
