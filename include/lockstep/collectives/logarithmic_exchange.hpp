// An exchange among the leaders of many hosts, in logarithmic rounds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/cost_model.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Bruck's all-to-all and all-gather, for any number of hosts. In the round of *distance* 1, 2, 4 and so on, a host
/// sends one message to the host that far before it, and gets one from the host that far after it. Blocks are passed
/// on as they are and summed only by their owner, so the sum keeps its order. Slot `j` ends up with the block from host
/// `self + j`.
///
/// The first message goes to a neighbour, as one does on the pairwise route. If any two hosts are in different calls,
/// then so are two neighbours, who find it; and nobody finishes before word has come from all.
class LogarithmicExchange {
 public:
  LogarithmicExchange(const InterHostContext& context, Channel& channel)
      : context_{context},
        hosts_{context.hosts()},
        channel_{&channel},
        scratch_{allocate_private(2 * kLogarithmicBytes)},
        inputs_(hosts_) {}

  void start(const Exchange& exchange, const InterHostHeader& header) {
    exchange_ = &exchange;
    header_ = header;
    longest_ = exchange.longest_owned();
    if (exchange.reducer == nullptr) {
      copy_bytes(slot(0), result_at(own().owns), own().owns.count * exchange.output_size);
      begin(Phase::spreading, longest_ * exchange.output_size);
    } else if (!exchange.spreads) {
      copy_bytes(slot(0), exchange.input, exchange.count * exchange.input_size);
      begin(Phase::gathering, exchange.count * exchange.input_size);
    } else {
      block_ = longest_ * exchange.input_size;
      for (std::size_t index = 0; index < hosts_; ++index) {
        const Shard owned = exchange.parts[before(index)].owns;
        copy_bytes(slot(index), exchange.input + (owned.offset * exchange.input_size),
                   owned.count * exchange.input_size);
      }
      begin(Phase::scattering, block_);
    }
  }

  Progress advance() {
    bool moved = false;
    if (!unsent_head_.empty() || !unsent_.empty()) {
      moved |= consume(unsent_head_, unsent_, channel_->send(before(distance_), unsent_head_, unsent_));
    }
    if (!unread_head_.empty() || !unread_.empty()) {
      const bool had_header = unread_head_.empty();
      moved |= consume(unread_head_, unread_, channel_->receive(after(distance_), unread_head_, unread_));
      if (!had_header && unread_head_.empty()) context_.require_same(header_, after(distance_), their_header_);
    }
    if (unsent_head_.size() + unsent_.size() + unread_head_.size() + unread_.size() != 0) {
      return moved ? Progress::moved : Progress::blocked;
    }
    return end_round();
  }

  [[nodiscard]] const Descriptor& call() const noexcept { return header_.call; }

  [[nodiscard]] std::size_t awaited_host() const {
    return unread_head_.empty() && unread_.empty() ? before(distance_) : after(distance_);
  }

 private:
  enum class Phase : std::uint8_t { gathering, scattering, spreading };

  [[nodiscard]] std::size_t after(std::size_t distance) const { return (context_.self + distance) % hosts_; }
  [[nodiscard]] std::size_t before(std::size_t distance) const { return after(hosts_ - distance); }
  [[nodiscard]] const Part& own() const { return exchange_->parts[context_.self]; }
  [[nodiscard]] std::byte* slot(std::size_t index) const { return scratch_.get() + (index * block_); }
  // A round of scattering moves half the slots at most.
  [[nodiscard]] std::byte* outbox() const { return scratch_.get() + kLogarithmicBytes; }
  [[nodiscard]] std::byte* inbox() const { return outbox() + (kLogarithmicBytes / 2); }
  [[nodiscard]] std::byte* result_at(Shard shard) const {
    return exchange_->output + (shard.offset * exchange_->output_size);
  }

  template <class Byte>
  static bool consume(std::span<Byte>& head, std::span<Byte>& body, std::size_t moved) {
    const std::size_t of_head = std::min(moved, head.size());
    head = head.subspan(of_head);
    body = body.subspan(moved - of_head);
    return moved != 0;
  }

  /// Calls `move(slot, place)` for each slot that this round of scattering sends on. Returns their bytes.
  [[nodiscard]] std::size_t for_each_scattered(const auto& move) const {
    std::size_t place = 0;
    for (std::size_t index = distance_; index < hosts_; index = (index + 1) | distance_, place += block_) {
      move(slot(index), place);
    }
    return place;
  }

  void begin(Phase phase, std::size_t block) {
    phase_ = phase;
    block_ = block;
    distance_ = 1;
    begin_round();
  }

  void begin_round() {
    unsent_head_ = std::as_bytes(std::span{&header_, 1});
    unread_head_ = std::as_writable_bytes(std::span{&their_header_, 1});
    if (phase_ == Phase::scattering) {
      const std::size_t bytes = for_each_scattered(
          [this](const std::byte* from, std::size_t at) { copy_bytes(outbox() + at, from, block_); });
      unsent_ = {outbox(), bytes};
      unread_ = {inbox(), bytes};
    } else {
      const std::size_t bytes = std::min(distance_, hosts_ - distance_) * block_;
      unsent_ = {slot(0), bytes};
      unread_ = {slot(distance_), bytes};
    }
  }

  Progress end_round() {
    if (phase_ == Phase::scattering) {
      static_cast<void>(
          for_each_scattered([this](std::byte* to, std::size_t at) { copy_bytes(to, inbox() + at, block_); }));
    }
    if ((distance_ *= 2) < hosts_) {
      begin_round();
      return Progress::moved;
    }
    if (phase_ == Phase::spreading) {
      deliver();
      return Progress::done;
    }
    reduce();
    if (!exchange_->spreads) return Progress::done;
    copy_bytes(slot(0), result_at(own().owns), own().owns.count * exchange_->output_size);
    begin(Phase::spreading, longest_ * exchange_->output_size);
    return Progress::moved;
  }

  void reduce() {
    const Shard owned = own().owns;
    const std::size_t offset = phase_ == Phase::gathering ? owned.offset * exchange_->input_size : 0;
    for (std::size_t index = 0; index < hosts_; ++index) inputs_[after(index)] = slot(index) + offset;
    std::byte* const output = result_at(owned);
    (*exchange_->reducer)(inputs_, std::span{&output, 1}, owned.count);
  }

  void deliver() const {
    const std::size_t size = exchange_->output_size;
    for (std::size_t index = 1; index < hosts_; ++index) {
      const Shard owned = exchange_->parts[after(index)].owns;
      const Shard wanted = overlap(owned, own().wants);
      if (wanted.count == 0) continue;
      copy_bytes(result_at(wanted), slot(index) + ((wanted.offset - owned.offset) * size), wanted.count * size);
    }
  }

  InterHostContext context_;
  std::size_t hosts_;
  Channel* channel_;
  std::shared_ptr<std::byte> scratch_;
  std::vector<const std::byte*> inputs_;

  const Exchange* exchange_ = nullptr;
  InterHostHeader header_;
  InterHostHeader their_header_;
  Phase phase_ = Phase::spreading;
  std::size_t longest_ = 0;
  std::size_t block_ = 0;
  std::size_t distance_ = 1;
  std::span<const std::byte> unsent_head_;
  std::span<const std::byte> unsent_;
  std::span<std::byte> unread_head_;
  std::span<std::byte> unread_;
};

}  // namespace lockstep::detail
