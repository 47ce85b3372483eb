// An exchange in which the leaders of the hosts send straight to each other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The pairwise and star routes, full-duplex and pipelined. Each stream carries a header and then numbered *items* in
/// an order that both ends can work out, so nothing else is framed: item `2k` is chunk `k` of the input that the
/// receiver owns, and item `2k + 1` is chunk `k - lag` of the sender's results. A chunk is summed, in host order, while
/// it is still in the cache, and results are received in place. If the channel has slots, the sum reads the
/// inputs there and writes the results there too, so that each item is copied at one end only.
///
/// In a *star*, host 0 owns everything and the others talk to it alone. It answers only once it has heard from all.
///
/// With a wire format, each item is encoded just before it is sent and decoded as soon as it has come. An owner that
/// spreads its results replaces them by what the others will decode, so all still get the same bits.
class PairwiseExchange {
 public:
  PairwiseExchange(const InterHostContext& context, const Tuning& tuning, Channel& channel)
      : context_{context},
        self_{context.self},
        tuning_{&tuning},
        channel_{&channel},
        slot_bytes_{channel.slot_bytes()},
        coded_bytes_{round_up(tuning.inter_chunk, WireFormat::kBlock * sizeof(float)) / 2},
        scratch_{allocate_private(context.hosts() * (tuning.inter_chunk + (2 * coded_bytes_)))},
        inputs_(context.hosts()) {
    outputs_.reserve(context.hosts());
    // Each host starts with its neighbour, so that they do not all send to the same one first.
    for (std::size_t distance = 1; distance < context.hosts(); ++distance) {
      all_peers_.emplace_back().host = (self_ + distance) % context.hosts();
    }
  }

  void start(const Exchange& exchange, const InterHostHeader& header) {
    exchange_ = &exchange;
    header_ = header;
    format_ = exchange.coding.format;
    const bool is_star = exchange.route == Route::star;
    peers_ = is_star && self_ != 0 ? std::span{all_peers_}.subspan(context_.hosts() - 1 - self_, 1) : all_peers_;
    is_hub_ = is_star && self_ == 0;
    missing_headers_ = peers_.size();
    max_ahead_ = format_ != nullptr ? tuning_->coded_lag : tuning_->inter_lag;
    const bool reduces = exchange.reducer != nullptr;
    const std::size_t longest = exchange.longest_owned();
    // Sending a long copy whole would keep this thread from receiving, until both have left the cache.
    chunk_length_ = (reduces ? 1 : 2) * tuning_->inter_chunk / exchange.input_size;
    const bool uses_slots = format_ == nullptr && slot_bytes_ != 0;
    sums_in_slots_ = reduces && uses_slots;
    spreads_from_slots_ = sums_in_slots_ && exchange.spreads && exchange.output_size <= exchange.input_size;
    if (uses_slots && !reduces) chunk_length_ = std::max(chunk_length_, longest);  // the channel cuts it
    if (sums_in_slots_) {
      chunk_length_ = std::min(chunk_length_, slot_bytes_ / exchange.input_size);
      max_ahead_ = std::min(max_ahead_, kLagInSlots);
    }
    if (format_ != nullptr && chunk_length_ > WireFormat::kBlock) chunk_length_ -= chunk_length_ % WireFormat::kBlock;
    const std::size_t max_chunks = divide_up(longest, chunk_length_);
    lag_ = reduces && exchange.spreads ? std::min(max_ahead_, max_chunks) : 0;
    items_ = 2 * (max_chunks + lag_);
    chunks_ = divide_up(exchange.parts[self_].owns.count, chunk_length_);
    ready_ = reduces ? 0 : chunks_;
    for (Peer& peer : peers_) {
      peer.out = peer.in = {};
      seek(peer.out, self_, peer.host);
      seek(peer.in, peer.host, self_);
    }
  }

  Progress advance() {
    bool moved = false;
    for (Peer& peer : peers_) moved |= send(peer);
    for (Peer& peer : peers_) moved |= receive(peer);
    moved |= reduce();
    if (ready_ == chunks_ && std::ranges::all_of(peers_, [this](const Peer& peer) { return finished(peer); })) {
      return Progress::done;
    }
    return moved ? Progress::moved : Progress::blocked;
  }

  [[nodiscard]] const Descriptor& call() const noexcept { return header_.call; }

  [[nodiscard]] std::size_t awaited_host() const {
    const auto slowest = std::ranges::min_element(peers_, {}, [this](const Peer& peer) {
      return std::pair{finished(peer),
                       std::pair{peer.in.repeats_header ? sizeof(InterHostHeader) : peer.in.header, peer.in.item}};
    });
    return slowest->host;
  }

 private:
  /// With more, the results of a sum could wait for a slot that only the peer's sum of the same number would free.
  static constexpr std::size_t kLagInSlots = (Channel::kSlots / 2) - 1;
  static constexpr std::size_t kLeastShifted = 16 * kKiB;

  /// How far one direction of a stream has come.
  struct Cursor {
    std::size_t header = 0;  ///< Bytes of the header.
    std::size_t item = 0;    ///< The current item: never an empty one, and `items_` at the end.
    Shard shard{};           ///< Its elements.
    std::size_t bytes = 0;   ///< Bytes of it.
    bool is_encoded = false;
    bool repeats_header = false;

    [[nodiscard]] bool at_input() const { return item % 2 == 0; }
  };

  struct Peer {
    std::size_t host = 0;
    Cursor out{};
    Cursor in{};
    InterHostHeader header{};
    std::span<const std::byte> in_slot{};  ///< Its next input, while that waits in the channel's slot.
    std::span<std::byte> out_slot{};       ///< Where the sum that is under way writes its copy of the results.
  };

  [[nodiscard]] std::byte* cell(std::size_t host) const { return scratch_.get() + (host * tuning_->inter_chunk); }
  [[nodiscard]] std::byte* outbox(std::size_t host) const { return cell(context_.hosts()) + (2 * host * coded_bytes_); }
  [[nodiscard]] std::byte* inbox(std::size_t host) const { return outbox(host) + coded_bytes_; }

  [[nodiscard]] bool finished(const Peer& peer) const {
    return peer.out.header == sizeof(InterHostHeader) && peer.in.header == sizeof(InterHostHeader) &&
           peer.out.item == items_ && peer.in.item == items_;
  }

  [[nodiscard]] Shard elements_of(std::size_t item, std::size_t from, std::size_t to) const {
    const auto& parts = exchange_->parts;
    const std::size_t step = item / 2;
    if (item % 2 == 0) return exchange_->reducer != nullptr ? piece(parts[to].owns, step, chunk_length_) : Shard{};
    if (!exchange_->spreads || step < lag_) return {};
    if (exchange_->reducer == nullptr) return piece(exchange_->copied(from, to), step, chunk_length_);
    const Shard chunk = piece(parts[from].owns, step - lag_, chunk_length_);
    const Shard wanted = overlap(chunk, parts[to].wants);
    if (format_ == nullptr || wanted.count == 0) return wanted;
    // Whole blocks, since a part of one would be rounded a second time.
    const std::size_t before = (wanted.offset - chunk.offset) % WireFormat::kBlock;
    return overlap(chunk, {wanted.offset - before, round_up(before + wanted.count, WireFormat::kBlock)});
  }

  /// Moves to the first item from `cursor.item` on that is not empty.
  void seek(Cursor& cursor, std::size_t from, std::size_t to) const {
    cursor.bytes = 0;
    cursor.is_encoded = false;
    for (; cursor.item < items_; ++cursor.item) {
      cursor.shard = elements_of(cursor.item, from, to);
      if (cursor.shard.count != 0) return;
    }
  }

  /// Counts `moved` bytes of a transfer whose body was the rest of the current item, `body` bytes.
  void move_cursor(Cursor& cursor, std::size_t moved, std::size_t body, std::size_t from, std::size_t to) const {
    const std::size_t of_header = std::min(moved, sizeof(InterHostHeader) - cursor.header);
    cursor.header += of_header;
    cursor.bytes += moved - of_header;
    if (body != 0 && moved - of_header == body) {
      ++cursor.item;
      seek(cursor, from, to);
      // The header also keeps the start of the results from the start of the kernel's page.
      cursor.repeats_header = cursor.item == (2 * lag_) + 1 && cursor.item < items_ && format_ == nullptr &&
                              slot_bytes_ == 0 && cursor.shard.count * exchange_->output_size >= kLeastShifted;
      if (cursor.repeats_header) cursor.header = 0;
    }
  }

  [[nodiscard]] std::span<std::byte> results(Shard shard) const {
    return {exchange_->output + (shard.offset * exchange_->output_size), shard.count * exchange_->output_size};
  }

  [[nodiscard]] std::span<const std::byte> own_inputs(Shard shard) const {
    return {exchange_->input + (shard.offset * exchange_->input_size), shard.count * exchange_->input_size};
  }

  /// The current item; empty if its time has not come.
  [[nodiscard]] std::span<const std::byte> sendable(const Cursor& out) const {
    if (out.item == items_) return {};
    if (out.at_input()) {
      // Running further ahead of the sums would only push the data out of the cache while it sits in the kernel.
      const bool too_early = ready_ < chunks_ && out.item / 2 > ready_ + max_ahead_;
      return too_early ? std::span<const std::byte>{} : own_inputs(out.shard);
    }
    if (exchange_->reducer == nullptr) return own_inputs(out.shard);
    return (out.item / 2) - lag_ < ready_ ? results(out.shard) : std::span<std::byte>{};
  }

  /// Where the current item goes; empty if the peer's cell still holds the chunk before.
  [[nodiscard]] std::span<std::byte> receivable(const Peer& peer) const {
    const Cursor& in = peer.in;
    if (in.item == items_) return {};
    if (!in.at_input()) {
      return {exchange_->output + exchange_->destination(peer.host, self_, in.shard), results(in.shard).size()};
    }
    if (in.item / 2 != ready_) return {};
    return {cell(peer.host), in.shard.count * exchange_->input_size};
  }

  void encode(const std::byte* values, Shard shard, bool feeds_back, std::byte* wire) const {
    float* const residuals = feeds_back ? exchange_->coding.residuals : nullptr;
    format_->encode(reinterpret_cast<const float*>(values), residuals == nullptr ? nullptr : residuals + shard.offset,
                    wire, shard.count);
  }

  bool send(Peer& peer) {
    Cursor& out = peer.out;
    const auto head = std::as_bytes(std::span{&header_, 1}).subspan(out.header);
    auto body = sendable(out);
    const bool header_waits = out.repeats_header || (is_hub_ && (missing_headers_ != 0 || out.item != items_));
    if (body.empty() && (head.empty() || header_waits)) return false;
    if (format_ != nullptr && !body.empty()) {
      if (!std::exchange(out.is_encoded, true)) encode(body.data(), out.shard, out.at_input(), outbox(peer.host));
      body = {outbox(peer.host), format_->bytes_for(out.shard.count)};
    }
    body = body.subspan(body.empty() ? 0 : out.bytes);
    const std::size_t moved = channel_->send(peer.host, head, body);
    move_cursor(out, moved, body.size(), self_, peer.host);
    return moved != 0;
  }

  bool receive(Peer& peer) {
    Cursor& in = peer.in;
    const auto head = std::as_writable_bytes(std::span{&peer.header, 1}).subspan(in.header);
    const auto target = receivable(peer);
    if ((head.empty() && target.empty()) || !peer.in_slot.empty()) return false;
    const bool may_stay = sums_in_slots_ && in.at_input() && in.bytes == 0;
    if (may_stay && head.empty()) {
      const auto come = channel_->peek(peer.host);
      if (come.empty()) return false;
      if (come.size() >= target.size()) {
        peer.in_slot = come.first(target.size());
        move_cursor(in, target.size(), target.size(), peer.host, self_);
        return true;
      }
    }
    const bool is_coded = format_ != nullptr && !target.empty();
    auto body = is_coded ? std::span{inbox(peer.host), format_->bytes_for(in.shard.count)} : target;
    body = body.subspan(body.empty() ? 0 : in.bytes);
    if (may_stay && !head.empty()) body = {};
    const std::size_t moved = channel_->receive(peer.host, head, body);
    if (!head.empty() && moved >= head.size() && !in.repeats_header) {
      context_.require_same(header_, peer.host, peer.header);
      --missing_headers_;
    }
    if (is_coded && moved == head.size() + body.size()) {
      format_->decode(inbox(peer.host), reinterpret_cast<float*>(target.data()), in.shard.count);
    }
    move_cursor(in, moved, body.size(), peer.host, self_);
    return moved != 0;
  }

  /// Gives each peer that wants all of the results `shard` an `out_slot`, and says whether all such have one.
  bool find_out_slots(Shard shard) {
    const std::size_t item = (2 * (ready_ + lag_)) + 1;
    for (Peer& peer : peers_) {
      peer.out_slot = {};
      if (elements_of(item, self_, peer.host) != shard) continue;
      if (peer.out.item != item) return false;
      if (peer.out.header != sizeof(InterHostHeader)) continue;
      peer.out_slot = channel_->room(peer.host, results(shard).size());
      if (peer.out_slot.empty()) return false;
      outputs_.push_back(peer.out_slot.data());
    }
    return true;
  }

  bool reduce() {
    if (ready_ == chunks_) return false;
    const Shard owned = exchange_->parts[self_].owns;
    for (const Peer& peer : peers_) {
      if (peer.in.item <= 2 * ready_) return false;
      // The result overwrites this input, which a peer that owns the same elements must have been sent first.
      if (exchange_->parts[peer.host].owns == owned && peer.out.item <= 2 * ready_) return false;
      inputs_[peer.host] = peer.in_slot.empty() ? cell(peer.host) : peer.in_slot.data();
    }
    const Shard shard = piece(owned, ready_, chunk_length_);
    inputs_[self_] = own_inputs(shard).data();
    std::byte* const output = results(shard).data();
    outputs_.assign(1, output);
    if (spreads_from_slots_ && !find_out_slots(shard)) return false;
    (*exchange_->reducer)(inputs_, outputs_, shard.count);
    for (Peer& peer : peers_) {
      if (const std::span<const std::byte> made = std::exchange(peer.out_slot, {}); !made.empty()) {
        move_cursor(peer.out, channel_->send(peer.host, {}, made), made.size(), self_, peer.host);
      }
      if (!peer.in_slot.empty()) channel_->skip(peer.host, std::exchange(peer.in_slot, {}).size());
    }
    if (format_ != nullptr && exchange_->spreads) {
      encode(output, shard, true, outbox(self_));
      format_->decode(outbox(self_), reinterpret_cast<float*>(output), shard.count);
    }
    ++ready_;
    return true;
  }

  InterHostContext context_;
  std::size_t self_;
  const Tuning* tuning_;
  Channel* channel_;
  std::size_t slot_bytes_;
  std::size_t coded_bytes_;  // room for a chunk in any wire format
  std::shared_ptr<std::byte> scratch_;
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  std::vector<Peer> all_peers_;

  std::span<Peer> peers_;
  bool is_hub_ = false;
  bool sums_in_slots_ = false;
  bool spreads_from_slots_ = false;
  std::size_t missing_headers_ = 0;
  const WireFormat* format_ = nullptr;
  std::size_t max_ahead_ = 0;
  const Exchange* exchange_ = nullptr;
  InterHostHeader header_;
  std::size_t chunk_length_ = 1;
  std::size_t lag_ = 0;
  std::size_t items_ = 0;
  std::size_t chunks_ = 0;  // that this host owns
  std::size_t ready_ = 0;   // of those, how many have their result
};

}  // namespace lockstep::detail
