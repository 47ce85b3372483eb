// An exchange through the slots of the workspace, a piece each round.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/host_member.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>
#include <span>
#include <utility>

namespace lockstep::detail {

/// The steps of the staged algorithm, which works for any memory. A slot has a cell for each member.
///
/// Where data goes both ways, each core overwrites what it has just read. That needs half the cache-line transfers of
/// separate cells for the two directions. What goes one way between far cores goes through memory instead.
class Staging {
 public:
  explicit Staging(HostMember& member) : own_{&member} {}

  /// Fills the slot for the first round.
  void begin() {
    const Exchange& exchange = *own_->exchange;
    pattern_ = pattern();
    // A result that is wider than its input would overwrite what has yet to be read, so it goes after it.
    const bool widens = exchange.output_size != exchange.input_size;
    const std::size_t longest = exchange.longest_owned();
    const std::size_t room =
        pattern_ == Pattern::publish
            ? std::min(own_->workspace->slot_bytes(), own_->tuning->piece_of(longest * exchange.input_size))
            : own_->tuning->intra_cell;
    piece_length_ = room / (exchange.input_size + (widens ? exchange.output_size : 0));
    result_offset_ = widens ? piece_length_ * exchange.input_size : 0;
    rounds_ = divide_up(longest, piece_length_) + (pattern_ == Pattern::reply ? 1 : 0);
    round_ = 0;
    if (pattern_ == Pattern::publish) return publish(0);
    for_others([this](std::size_t other) {
      pattern_ == Pattern::reply ? refill(other) : trade(swap_cell(other), 0, {}, sent(own_->self, other, 0));
    });
  }

  /// Uses a round that all have arrived in, and prepares the next. Returns whether there is one.
  [[nodiscard]] bool step() {
    if (pattern_ == Pattern::swap) has_own_cells_ = !has_own_cells_;
    if (own_->reduces()) reduce_cells();
    if (pattern_ == Pattern::swap) for_others([this](std::size_t other) { swap(other); });
    if (pattern_ == Pattern::publish) {
      for_others(
          [this](std::size_t other) { own_->take(other, piece_of(other, round_), own_->workspace->slot(other)); });
      publish(round_ + 1);
    }
    ++round_;
    if (pattern_ == Pattern::reply) for_others([this](std::size_t other) { refill(other); });
    return round_ < rounds_;
  }

 private:
  enum class Pattern : std::uint8_t {
    publish,  ///< A member's piece takes its whole slot, and any other may copy it.
    reply,    ///< Cell `m` of my slot carries my input to owner `m`, who writes the result over it.
    swap      ///< Two members have two cells, which change hands each round, from one call to the next too.
  };

  [[nodiscard]] Pattern pattern() const {
    const Exchange& exchange = *own_->exchange;
    if (own_->reduces()) return exchange.spreads ? Pattern::reply : Pattern::swap;
    const bool suits_pair = own_->members == 2 && !is_one_way();
    return exchange.transposes || suits_pair ? Pattern::swap : Pattern::publish;
  }

  /// Whether one member has all that there is to copy.
  [[nodiscard]] bool is_one_way() const {
    return !own_->reduces() && own_->exchange->longest_owned() == own_->exchange->count;
  }

  void for_others(const auto& visit) const {
    for (std::size_t member = 0; member < own_->members; ++member) {
      if (member != own_->self) visit(member);
    }
  }

  [[nodiscard]] Shard piece_of(std::size_t owner, std::size_t index) const {
    return piece(own_->part(owner).owns, index, piece_length_);
  }

  [[nodiscard]] Shard sent(std::size_t from, std::size_t to, std::size_t index) const {
    return own_->reduces() ? piece_of(to, index) : piece(own_->exchange->copied(from, to), index, piece_length_);
  }

  /// The one of the two that is in this member's hands.
  [[nodiscard]] std::byte* swap_cell(std::size_t other) const {
    const auto [slot, cell] = has_own_cells_ ? std::pair{own_->self, other} : std::pair{other, own_->self};
    return own_->workspace->swap_slot(slot) + (cell * own_->tuning->intra_cell);
  }

  /// The cell that has this round's piece from `other`.
  [[nodiscard]] std::byte* cell_from(std::size_t other) const {
    if (pattern_ == Pattern::swap) return swap_cell(other);
    return own_->workspace->slot(other) + (own_->self * own_->tuning->intra_cell);
  }

  void publish(std::size_t index) const {
    const Shard shard = piece_of(own_->self, index);
    const std::size_t bytes = shard.count * own_->exchange->input_size;
    copy_bytes(own_->workspace->next_slot(), own_->input_at(shard), bytes, own_->is_far && bytes >= kLeastStreamed);
  }

  void reduce_cells() const {
    const Shard shard = piece_of(own_->self, round_);
    std::size_t targets = 0;
    for (std::size_t member = 0; member < own_->members; ++member) {
      own_->inputs[member] = member == own_->self ? own_->input_at(shard) : cell_from(member);
      if (overlap(shard, own_->part(member).wants).count == 0) continue;
      own_->outputs[targets++] = member == own_->self ? own_->output_at(shard) : cell_from(member) + result_offset_;
    }
    own_->reduce(shard.count, targets);
  }

  /// Empties the cell from `other`, unless that has been reduced, and puts the next piece for `other` in.
  void swap(std::size_t other) const {
    const std::span in =
        own_->reduces() ? std::span<std::byte>{} : own_->target(other, sent(other, own_->self, round_));
    trade(cell_from(other), 0, in, sent(own_->self, other, round_ + 1));
  }

  /// Takes the results of the piece before the last out of the cell for `owner`, and puts the next inputs in.
  void refill(std::size_t owner) const {
    const Shard result = round_ < 2 ? Shard{} : overlap(piece_of(owner, round_ - 2), own_->mine().wants);
    trade(own_->workspace->next_slot() + (owner * own_->tuning->intra_cell), result_offset_,
          {own_->output_at(result), result.count * own_->exchange->output_size}, piece_of(owner, round_));
  }

  /// Fills `in` from `offset` in `cell`, and then the cell from `out` of the input.
  void trade(std::byte* cell, std::size_t offset, std::span<std::byte> in, Shard out) const {
    const std::byte* const input = own_->input_at(out);
    const std::size_t bytes = out.count * own_->exchange->input_size;
    const std::size_t done = offset == 0 ? pass_through(input, cell, in.data(), std::min(in.size(), bytes)) : 0;
    copy_bytes(in.data() + done, cell + offset + done, in.size() - done);
    copy_bytes(cell + done, input + done, bytes - done);
  }

  HostMember* own_;
  Pattern pattern_ = Pattern::publish;
  bool has_own_cells_ = true;  // of the swaps
  std::size_t round_ = 0;
  std::size_t rounds_ = 0;
  std::size_t piece_length_ = 0;
  std::size_t result_offset_ = 0;
};

}  // namespace lockstep::detail
