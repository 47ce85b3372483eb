// An exchange straight from one member's buffer to another's.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/host_member.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>

namespace lockstep::detail {

/// The steps of the direct algorithm, for buffers that are all in one region. The owner of some elements reads the
/// inputs and writes the outputs. Each member has put its `Location` in its flag.
class DirectAccess {
 public:
  /// Where a member's buffers are, in terms that other processes understand.
  struct Location {
    std::uint64_t region = 0;
    std::uint64_t input = 0;  ///< From the region's base or, with `kInWorkspace`, from the workspace's.
    std::uint64_t output = 0;
    std::uint64_t unused = 0;
  };

  DirectAccess(HostMember& member, bool has_relay) : own_{&member}, has_relay_{has_relay} {}

  /// Returns this member's location, whose user's buffer is in `region`.
  [[nodiscard]] Location begin(Region region) {
    region_ = region;
    step_ = 0;
    location_ = {
        .region = region.id, .input = offset_of(own_->exchange->input), .output = offset_of(own_->exchange->output)};
    return location_;
  }

  [[nodiscard]] bool is_in_region() const noexcept { return region_.id != 0; }

  /// Whether all buffers are in the same region, or all in none.
  [[nodiscard]] bool are_alike() const {
    bool alike = true;
    for (std::size_t member = 0; member < own_->members; ++member) alike &= location_of(member).region == region_.id;
    return alike;
  }

  /// Does a bounded piece of this member's work. Returns whether there is more.
  [[nodiscard]] bool step() {
    const std::size_t length = own_->tuning->intra_direct_chunk / own_->exchange->output_size;
    const std::size_t longest = own_->reduces() ? reduce(length) : copy(length);
    return ++step_ * length < longest;
  }

 private:
  static constexpr std::uint64_t kInWorkspace = std::uint64_t{1} << 63U;

  [[nodiscard]] std::uint64_t offset_of(const std::byte* pointer) const {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const auto workspace = reinterpret_cast<std::uintptr_t>(own_->workspace->memory());
    const auto relay = reinterpret_cast<std::uintptr_t>(own_->workspace->relay());
    return has_relay_ && address - relay < 2 * own_->tuning->window ? (address - workspace) | kInWorkspace
                                                                    : address - region_.base;
  }

  [[nodiscard]] std::byte* pointer_to(std::uint64_t offset) const {
    if ((offset & kInWorkspace) != 0) return own_->workspace->memory() + (offset & ~kInWorkspace);
    return reinterpret_cast<std::byte*>(region_.base + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] Location location_of(std::size_t member) const {
    return member == own_->self ? location_ : std::bit_cast<Location>(own_->workspace->flag(member).payload);
  }

  /// It returns how many elements it has to do in all, as does `copy`.
  [[nodiscard]] std::size_t reduce(std::size_t length) const {
    const Exchange& exchange = *own_->exchange;
    const Shard shard = piece(own_->mine().owns, step_, length);
    std::size_t targets = 0;
    for (std::size_t member = 0; member < own_->members; ++member) {
      const Location location = location_of(member);
      own_->inputs[member] = pointer_to(location.input) + (shard.offset * exchange.input_size);
      if (overlap(shard, own_->part(member).wants).count == 0) continue;
      own_->outputs[targets++] = pointer_to(location.output) + (shard.offset * exchange.output_size);
    }
    own_->reduce(shard.count, targets);
    return own_->mine().owns.count;
  }

  /// The part of what goes from one member to another that `by`, one of the two, copies. The sender does best, since
  /// its lines then stay its own. But if it has most of the buffer, the others would be idle, and so share the work.
  [[nodiscard]] Shard share(std::size_t from, std::size_t to, std::size_t by) const {
    const Exchange& exchange = *own_->exchange;
    const Shard whole = exchange.copied(from, to);
    const bool has_most = !exchange.transposes && 4 * exchange.parts[from].owns.count > 3 * exchange.count;
    const bool is_split = has_most && !(own_->is_far && own_->fits_caches() && own_->members == 2);
    const std::size_t pushed = is_split ? whole.count / own_->members / kCacheLine * kCacheLine : whole.count;
    return by == from ? Shard{whole.offset, pushed} : Shard{whole.offset + pushed, whole.count - pushed};
  }

  [[nodiscard]] std::size_t copy(std::size_t length) const {
    std::size_t longest = 0;
    for (std::size_t distance = 1; distance < own_->members; ++distance) {
      const std::size_t other = (own_->self + distance) % own_->members;
      longest = std::max({longest, copy(own_->self, other, length), copy(other, own_->self, length)});
    }
    return longest;
  }

  [[nodiscard]] std::size_t copy(std::size_t from, std::size_t to, std::size_t length) const {
    const Exchange& exchange = *own_->exchange;
    const Shard all = share(from, to, own_->self);
    const Shard shard = piece(all, step_, length);
    if (shard.count == 0) return all.count;
    const std::size_t bytes = shard.count * exchange.input_size;
    const bool streams = !own_->fits_caches() || (own_->is_far && from == own_->self && bytes >= 8 * kLeastStreamed);
    const std::byte* const input = from == own_->self ? exchange.input : pointer_to(location_of(from).input);
    copy_bytes(pointer_to(location_of(to).output) + exchange.destination(from, to, shard),
               input + (shard.offset * exchange.input_size), bytes, streams);
    return all.count;
  }

  HostMember* own_;
  bool has_relay_;
  Region region_;
  Location location_;
  std::size_t step_ = 0;
};

}  // namespace lockstep::detail
