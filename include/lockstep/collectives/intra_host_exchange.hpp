// An exchange among the members of one host.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/collectives/cache_aligned.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <span>
#include <utility>

namespace lockstep::detail {

/// A resumable operation with three algorithms, which all sum in member order:
/// - *One-shot*, for small buffers: post everything, and compute what you want. One round. Where members take
///   turns on the cores, the first to find all there sums for all, and whoever comes while it does sums for itself.
/// - *Direct*, when all buffers are in one region: the owner reads the inputs and writes the outputs. Two rounds.
/// - *Staged*, otherwise. A slot has a cell for each member. Cell `m` of my slot carries a piece of my input to
///   owner `m`, who writes the result over it; a round later I swap that for a new piece. Each core overwrites what it
///   has just read, which needs half the cache-line transfers of separate cells for the two directions.
class IntraHostExchange {
 public:
  IntraHostExchange(const Topology& topology, int rank, SharedWorkspace& workspace, const Regions& regions,
                    const Tuning& tuning, Health& health)
      : topology_{&topology},
        ranks_{topology.hosts()[topology.place(rank).host].ranks},
        self_{topology.place(rank).member},
        workspace_{&workspace},
        regions_{&regions},
        tuning_{&tuning},
        health_{&health},
        local_rank_{rank - topology.first_rank(topology.place(rank).worker)},
        inputs_(ranks_.size()),
        outputs_(ranks_.size()) {}

  /// Posts a one-shot's `bytes` of input ahead of `start`, which can then be worked out while they travel.
  void post(const Descriptor& call, const void* input, std::size_t bytes) {
    SharedWorkspace::Flag& flag = workspace_->next_flag();
    copy_bytes(bytes <= sizeof flag.payload ? flag.payload.data() : workspace_->next_slot(),
               static_cast<const std::byte*>(input), bytes);
    flag.call = call;
    workspace_->arrive();
    is_posted_ = true;
  }

  /// Opens the exchange. `buffer` is the user's, whose region decides between direct and staged. `call` takes on
  /// the other members' flag.
  void start(const Exchange& exchange, Descriptor& call, const void* buffer) {
    exchange_ = &exchange;
    call_ = &call;
    if (std::exchange(is_posted_, false)) {
      phase_ = Phase::one_shot;
      return;
    }
    SharedWorkspace::Flag& flag = workspace_->next_flag();
    if (exchange.count * exchange.input_size <= tuning_->intra_one_shot) {
      const Shard given = exchange.reducer != nullptr ? Shard{0, exchange.count} : mine().owns;
      std::byte* const payload = fits_in_flag() ? flag.payload.data() : workspace_->next_slot();
      copy_bytes(payload + (given.offset * exchange.input_size), input_at(given), given.count * exchange.input_size);
      phase_ = Phase::one_shot;
    } else {
      region_ = regions_->find(buffer);
      step_ = 0;
      // With a private buffer the outcome is known, so the first piece goes with the descriptor.
      if (region_.id == 0) begin_staging();
      flag.payload = std::bit_cast<decltype(flag.payload)>(locate());
      phase_ = Phase::choosing;
    }
    flag.call = call;
    workspace_->arrive();
  }

  Progress advance() {
    if (phase_ == Phase::direct) return access_peers();
    if (!workspace_->all_arrived()) return Progress::blocked;
    switch (phase_) {
      case Phase::one_shot:
        check_calls();
        finish_one_shot();
        prefetch_next_slot();
        return Progress::done;
      case Phase::choosing:
        check_calls();
        return choose();
      case Phase::staging:
        return stage();
      default:
        return Progress::done;
    }
  }

  void sleep(Duration limit) { workspace_->sleep(limit); }

  /// The rank that a blocked exchange is waiting for.
  [[nodiscard]] int awaited() const { return ranks_[workspace_->awaited()]; }

 private:
  enum class Phase : std::uint8_t { one_shot, choosing, staging, direct, closing };

  /// Where a member's buffers are, in terms that other processes understand.
  struct Location {
    std::uint64_t region = 0;
    std::uint64_t input = 0;  ///< From the region's base or, with `kInWorkspace`, from the workspace's.
    std::uint64_t output = 0;
    std::uint64_t unused = 0;
  };
  static constexpr std::uint64_t kInWorkspace = std::uint64_t{1} << 63U;

  [[nodiscard]] std::size_t members() const { return ranks_.size(); }
  [[nodiscard]] const Part& part(std::size_t member) const { return exchange_->parts[member]; }
  [[nodiscard]] const Part& mine() const { return part(self_); }
  [[nodiscard]] const std::byte* input_at(Shard shard) const {
    return exchange_->input + (shard.offset * exchange_->input_size);
  }
  [[nodiscard]] std::byte* output_at(Shard shard) const {
    return exchange_->output + (shard.offset * exchange_->output_size);
  }

  void check_calls() const {
    for (std::size_t member = 0; member < members(); ++member) {
      if (member == self_ || match_calls(*call_, workspace_->flag(member).call)) continue;
      health_->report(mismatch(*topology_, {ranks_[self_], *call_}, {ranks_[member], workspace_->flag(member).call}));
      health_->raise();
    }
  }

  /// Copies what this member wants of the results `available`, which start at `source`.
  void take(Shard available, const std::byte* source) const {
    const Shard wanted = overlap(available, mine().wants);
    if (wanted.count == 0) return;
    const std::size_t size = exchange_->output_size;
    copy_bytes(output_at(wanted), source + ((wanted.offset - available.offset) * size), wanted.count * size);
  }

  void reduce(Shard shard, std::size_t outputs) const {
    (*exchange_->reducer)(inputs_, std::span{outputs_}.first(outputs), shard.count);
  }

  // One-shot.

  [[nodiscard]] bool fits_in_flag() const {
    return exchange_->count * exchange_->input_size <= sizeof(SharedWorkspace::Flag::payload);
  }

  [[nodiscard]] const std::byte* posted(std::size_t member, Shard shard) const {
    const std::byte* const payload =
        fits_in_flag() ? workspace_->flag(member).payload.data() : workspace_->slot(member);
    return payload + (shard.offset * exchange_->input_size);
  }

  void finish_one_shot() {
    const Shard wanted = mine().wants;
    if (wanted.count == 0) return;
    if (exchange_->reducer == nullptr) {
      for (std::size_t member = 0; member < members(); ++member) {
        if (member != self_) take(part(member).owns, posted(member, part(member).owns));
      }
      return;
    }
    const std::size_t bytes = wanted.count * exchange_->output_size;
    const bool is_shared =
        bytes >= tuning_->intra_shared_sum && bytes <= workspace_->slot_bytes() && wanted.count == exchange_->count;
    if (is_shared && workspace_->has_result()) return copy_bytes(output_at(wanted), workspace_->common_result(), bytes);
    for (std::size_t member = 0; member < members(); ++member) inputs_[member] = posted(member, wanted);
    inputs_[self_] = input_at(wanted);
    outputs_[0] = output_at(wanted);
    if (!is_shared || !workspace_->claim_result()) return reduce(wanted, 1);
    outputs_[1] = workspace_->common_result();
    reduce(wanted, 2);
    workspace_->publish_result();
  }

  /// The others have read those lines, so writing them again would first have to take them back.
  void prefetch_next_slot() const {
    const std::size_t bytes =
        fits_in_flag() ? 0 : std::min(exchange_->count * exchange_->input_size, tuning_->intra_prefetch);
    if (tuning_->intra_prefetch != 0) prefetch_to_write(reinterpret_cast<const std::byte*>(&workspace_->next_flag()));
    for (std::size_t at = 0; at < bytes; at += kCacheLine) prefetch_to_write(workspace_->next_slot() + at);
  }

  // Choosing between direct and staged. All members read the same flags, so all choose alike.

  [[nodiscard]] std::uint64_t offset_of(const std::byte* pointer) const {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const auto workspace = reinterpret_cast<std::uintptr_t>(workspace_->memory());
    const bool is_relay = topology_->hosts().size() > 1 &&
                          address - reinterpret_cast<std::uintptr_t>(workspace_->relay()) < 2 * tuning_->window;
    return is_relay ? (address - workspace) | kInWorkspace : address - region_.base;
  }

  [[nodiscard]] std::byte* pointer_to(std::uint64_t offset) const {
    if ((offset & kInWorkspace) != 0) return workspace_->memory() + (offset & ~kInWorkspace);
    return reinterpret_cast<std::byte*>(region_.base + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] Location locate() const {
    return {.region = region_.id, .input = offset_of(exchange_->input), .output = offset_of(exchange_->output)};
  }

  [[nodiscard]] Location location_of(std::size_t member) const {
    return member == self_ ? locate() : std::bit_cast<Location>(workspace_->flag(member).payload);
  }

  Progress choose() {
    bool alike = true;
    for (std::size_t member = 0; member < members(); ++member) alike &= location_of(member).region == region_.id;
    if (alike && region_.id != 0) {
      phase_ = Phase::direct;
      return access_peers();
    }
    phase_ = Phase::staging;
    if (alike) return stage();
    begin_staging();  // some did not send their first piece, so all start again
    workspace_->arrive();
    return Progress::moved;
  }

  // Direct.

  Progress access_peers() {
    bool more = false;
    {
      const PeerAccessGuard guard{*health_, local_rank_};
      const std::size_t length = tuning_->intra_direct_chunk / exchange_->output_size;
      more = exchange_->reducer != nullptr ? reduce_in_place(length) : fetch_in_place(length);
    }
    ++step_;
    if (!more) {
      phase_ = Phase::closing;
      workspace_->arrive();
    }
    return Progress::moved;
  }

  bool reduce_in_place(std::size_t length) {
    const Shard shard = piece(mine().owns, step_, length);
    std::size_t outputs = 0;
    for (std::size_t member = 0; member < members(); ++member) {
      const Location location = location_of(member);
      inputs_[member] = pointer_to(location.input) + (shard.offset * exchange_->input_size);
      if (overlap(shard, part(member).wants).count == 0) continue;
      outputs_[outputs++] = pointer_to(location.output) + (shard.offset * exchange_->output_size);
    }
    reduce(shard, outputs);
    return (step_ + 1) * length < mine().owns.count;
  }

  [[nodiscard]] bool fetch_in_place(std::size_t length) const {
    bool more = false;
    for (std::size_t member = 0; member < members(); ++member) {
      if (member == self_) continue;
      const Shard wanted = overlap(part(member).owns, mine().wants);
      const Shard shard = piece(wanted, step_, length);
      take(shard, pointer_to(location_of(member).output) + (shard.offset * exchange_->output_size));
      more |= (step_ + 1) * length < wanted.count;
    }
    return more;
  }

  // Staged.

  void begin_staging() {
    const bool reduces = exchange_->reducer != nullptr;
    // A result that is wider than its input would overwrite what has yet to be read, so it goes after it.
    const bool widens = exchange_->output_size != exchange_->input_size;
    const std::size_t room = reduces ? tuning_->intra_cell : workspace_->slot_bytes();
    piece_length_ = room / (exchange_->input_size + (widens ? exchange_->output_size : 0));
    result_offset_ = widens ? piece_length_ * exchange_->input_size : 0;
    rounds_ = divide_up(exchange_->longest_owned(), piece_length_) + (reduces && exchange_->spreads ? 1 : 0);
    reduces ? refill_cells(0) : post_piece(0);
  }

  [[nodiscard]] Shard piece_of(std::size_t owner, std::size_t index) const {
    return piece(part(owner).owns, index, piece_length_);
  }

  Progress stage() {
    if (exchange_->reducer != nullptr) {
      reduce_cells();
      refill_cells(++step_);
    } else {
      for (std::size_t member = 0; member < members(); ++member) {
        if (member != self_) take(piece_of(member, step_), workspace_->slot(member));
      }
      post_piece(++step_);
    }
    if (step_ >= rounds_) return Progress::done;
    workspace_->arrive();
    return Progress::moved;
  }

  /// With nothing to reduce, a member's piece takes its whole slot.
  void post_piece(std::size_t index) const {
    const Shard shard = piece_of(self_, index);
    copy_bytes(workspace_->next_slot(), input_at(shard), shard.count * exchange_->input_size);
  }

  void reduce_cells() {
    const Shard shard = piece_of(self_, step_);
    std::size_t outputs = 0;
    for (std::size_t member = 0; member < members(); ++member) {
      std::byte* const cell = workspace_->slot(member) + (self_ * tuning_->intra_cell);
      inputs_[member] = member == self_ ? input_at(shard) : cell;
      if (overlap(shard, part(member).wants).count == 0) continue;
      outputs_[outputs++] = member == self_ ? output_at(shard) : cell + result_offset_;
    }
    reduce(shard, outputs);
  }

  /// Takes the results of piece `index - 2` out of this member's cells, and puts the inputs of piece `index` in.
  void refill_cells(std::size_t index) const {
    for (std::size_t owner = 0; owner < members(); ++owner) {
      if (owner == self_) continue;
      std::byte* const cell = workspace_->next_slot() + (owner * tuning_->intra_cell);
      const Shard result = index < 2 ? Shard{} : overlap(piece_of(owner, index - 2), mine().wants);
      const Shard input = piece_of(owner, index);
      const std::size_t result_bytes = result.count * exchange_->output_size;
      const std::size_t input_bytes = input.count * exchange_->input_size;
      const std::size_t both = result_offset_ == 0 ? std::min(result_bytes, input_bytes) : 0;
      const std::size_t done = pass_through(input_at(input), cell, output_at(result), both);
      copy_bytes(output_at(result) + done, cell + result_offset_ + done, result_bytes - done);
      copy_bytes(cell + done, input_at(input) + done, input_bytes - done);
    }
  }

  /// Moves `cell` to `output` and `input` to `cell`, line by line, so that each line changes cores once and not
  /// twice. Returns how many of `bytes` it did.
  static std::size_t pass_through(const std::byte* input, std::byte* cell, std::byte* output, std::size_t bytes) {
    std::size_t at = 0;
    for (; at + kCacheLine <= bytes; at += kCacheLine) {
      __builtin_prefetch(input + std::min(at + (2 * kKiB), bytes));  // the processor does not, across pages
      std::memcpy(output + at, cell + at, kCacheLine);
      std::memcpy(cell + at, input + at, kCacheLine);
    }
    return at;
  }

  const Topology* topology_;
  std::span<const int> ranks_;
  std::size_t self_;
  SharedWorkspace* workspace_;
  const Regions* regions_;
  const Tuning* tuning_;
  Health* health_;
  int local_rank_;
  CacheAlignedVector<const std::byte*> inputs_;
  CacheAlignedVector<std::byte*> outputs_;

  const Exchange* exchange_ = nullptr;
  Descriptor* call_ = nullptr;
  bool is_posted_ = false;
  Phase phase_ = Phase::closing;
  Region region_;
  std::size_t step_ = 0;
  std::size_t rounds_ = 0;
  std::size_t piece_length_ = 0;
  std::size_t result_offset_ = 0;
};

}  // namespace lockstep::detail
