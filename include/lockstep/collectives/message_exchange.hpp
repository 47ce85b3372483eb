// One replica's batch of messages as a resumable operation.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/call_ledger.hpp>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/collectives/mailbox_lanes.hpp>
#include <lockstep/collectives/mailboxes.hpp>
#include <lockstep/collectives/message_transfer.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/wait_graph.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The state machine that moves a batch of messages, all at once. It has a lane to and a lane from each peer, each of
/// which carries its messages in order. Its members are as in `Operation`.
class MessageExchange {
 public:
  MessageExchange(const GroupResources& group, int rank, CallCounters& counters, Health& health)
      : ends_{&group.topology, rank, &health},
        counters_{&counters},
        host_{group.topology.place(rank).host},
        mailboxes_{group.workspace.get() +
                       SharedWorkspace::mailboxes_offset(group.host().ranks.size(), group.tuning, group.spans_hosts()),
                   group.host().ranks.size()},
        local_{ends_, mailboxes_, group.tuning},
        lane_of_(2 * static_cast<std::size_t>(group.topology.size()), kNone) {
    counters.sends.assign(lane_of_.size() / 2, 0);
    counters.receives.assign(lane_of_.size() / 2, 0);
    if (!group.spans_hosts()) return;
    std::vector<StreamName> names(lane_of_.size());
    for (std::size_t lane = 0; lane < names.size(); ++lane) {
      names[lane] = StreamName::of(group.topology, rank, static_cast<int>(lane / 2),
                                   lane % 2 == 0 ? StreamName::Use::send : StreamName::Use::receive);
    }
    channel_ = group.transport->open(group.topology.job(), names, 1);
  }

  /// `messages` must last until it is done.
  void start(std::span<const PointToPoint> messages, Purpose purpose) {
    purpose_ = purpose;
    transfers_.clear();
    active_.clear();
    is_inter_host_ = false;
    std::size_t rings = 0;
    for (const PointToPoint& message : messages) {
      if (message.peer == nobody || message.peer == ends_.rank) continue;
      auto& entered = message.is_send() ? counters_->sends : counters_->receives;
      MessageTransfer& transfer =
          transfers_.emplace_back(message, ++entered[static_cast<std::size_t>(message.peer)], purpose);
      is_inter_host_ |= is_remote(transfer);
      std::size_t& last = lane_of_[transfer.lane()];
      if (last == kNone) {
        active_.push_back(transfers_.size() - 1);
        if (!is_remote(transfer) && message.is_send()) transfer.ring = rings++;
      } else {
        transfers_[last].next = transfers_.size() - 1;
        transfer.ring = transfers_[last].ring;
      }
      last = transfers_.size() - 1;
    }
    for (const std::size_t first : active_) lane_of_[transfers_[first].lane()] = kNone;
    local_.begin(rings);
    if (is_inter_host_) channel_->begin();
  }

  Progress advance() {
    if (is_inter_host_) channel_->forget();
    bool moved = false;
    for (std::size_t& at : active_) {
      MessageTransfer& transfer = transfers_[at];
      const Progress progress = is_remote(transfer) ? advance_on(*channel_, ends_, transfer) : local_.advance(transfer);
      moved |= progress != Progress::blocked;
      if (progress == Progress::done) at = transfer.next;
    }
    std::erase(active_, kNone);
    moves_ += moved ? 1 : 0;
    if (active_.empty()) {
      unsent_ = is_inter_host_ ? channel_->unsent() : std::nullopt;
      if (!unsent_) return Progress::done;
    }
    return moved ? Progress::moved : Progress::blocked;
  }

  /// No system call waits for both a futex and a socket, so a batch that needs both takes short turns.
  void sleep(Duration limit) {
    const auto remote = static_cast<std::size_t>(
        std::ranges::count_if(active_, [this](std::size_t at) { return is_remote(transfers_[at]); }));
    if (remote == active_.size()) return channel_->sleep(limit);
    if (remote != 0) channel_->sleep(Duration::zero());  // so that it can report a broken stream
    mailboxes_.wake_word(ends_.topology->place(ends_.rank).member)
        .sleep_unless([this] { return advance() != Progress::blocked; }, remote == 0 ? limit : kShortTurn);
  }

  /// No other process reaches its buffers.
  static void abandon() noexcept {}

  [[nodiscard]] Purpose purpose() const noexcept { return purpose_; }
  [[nodiscard]] bool is_inter_host() const noexcept { return is_inter_host_; }
  [[nodiscard]] std::uint64_t progress_counter() const noexcept { return moves_; }

  [[nodiscard]] int awaited() const {
    return active_.empty() ? static_cast<int>(unsent_.value_or(0) / 2) : transfers_[active_.front()].message->peer;
  }

  /// The first message that has not ended, in words.
  [[nodiscard]] std::string describe() const {
    return transfers_.empty() ? "a message" : ends_.describe(transfers_[active_.empty() ? 0 : active_.front()]);
  }

  /// What the messages that have not ended need. All have entered an `all_to_all` before its messages begin.
  [[nodiscard]] std::vector<Wait::Need> needs() const {
    std::vector<Wait::Need> all;
    if (purpose_ == Purpose::all_to_all) return all;
    for (const std::size_t first : active_) {
      for (std::size_t at = first; at != kNone; at = transfers_[at].next) {
        const MessageTransfer& transfer = transfers_[at];
        all.push_back({transfer.message->is_send() ? Wait::Need::Kind::receive : Wait::Need::Kind::send,
                       ends_.topology->job_rank(transfer.message->peer), transfer.own.number,
                       ends_.describe(transfer)});
      }
    }
    return all;
  }

 private:
  static constexpr std::size_t kNone = MessageTransfer::kNone;
  static constexpr std::chrono::microseconds kShortTurn{500};

  [[nodiscard]] bool is_remote(const MessageTransfer& transfer) const {
    return ends_.topology->place(transfer.message->peer).host != host_;
  }

  MessageEnds ends_;
  CallCounters* counters_;
  std::size_t host_;
  Mailboxes mailboxes_;
  MailboxLanes local_;
  std::unique_ptr<Channel> channel_;  // with a stream for each lane
  std::vector<std::size_t> lane_of_;  // while a batch is listed: each lane's last transfer

  Purpose purpose_ = Purpose::as_named;
  std::vector<MessageTransfer> transfers_;
  std::vector<std::size_t> active_;  // the current transfer of each lane that has one
  bool is_inter_host_ = false;
  std::optional<std::size_t> unsent_;
  std::uint64_t moves_ = 0;
};

}  // namespace lockstep::detail
