// One end of a message, and moving it over a stream.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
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
  bool is_staged = false;
  bool streams = false;
  std::size_t ring = 0;            ///< Which of the sender's.
  std::uint64_t taken_before = 0;  ///< The mailbox's count at its start.

  // Over a stream.
  InterHostHeader theirs{};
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
  constexpr std::size_t kHeader = sizeof(InterHostHeader);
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
    const InterHostHeader header{.call = transfer.own};
    const auto head = std::as_bytes(std::span{&header, 1}).subspan(transfer.header_sent);
    moved |= count(transfer.header_sent, channel.send(transfer.lane(), head, rest(sends)));
  }
  if (transfer.header_received < kHeader || !rest(!sends).empty()) {
    const auto head = std::as_writable_bytes(std::span{&transfer.theirs, 1}).subspan(transfer.header_received);
    moved |= count(transfer.header_received, channel.receive(transfer.lane(), head, rest(!sends)));
    if (transfer.header_received == kHeader) ends.require_same(transfer, transfer.theirs.call);
  }
  const bool is_done = transfer.header_sent + transfer.header_received == 2 * kHeader && rest(true).empty();
  return is_done ? Progress::done : moved ? Progress::moved : Progress::blocked;
}

}  // namespace lockstep::detail
