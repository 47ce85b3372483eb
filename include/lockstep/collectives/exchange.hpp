// The one pattern that all collectives are made of, among the members of a host or among hosts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/cost_model.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/detail/kernels/copies.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <span>

namespace lockstep::detail {

[[nodiscard]] constexpr Shard overlap(Shard one, Shard other) noexcept {
  const std::size_t begin = std::max(one.offset, other.offset);
  const std::size_t end = std::min(one.offset + one.count, other.offset + other.count);
  return begin < end ? Shard{.offset = begin, .count = end - begin} : Shard{};
}

/// Piece `index` of `whole` when it is cut every `length` elements; empty past the end.
[[nodiscard]] constexpr Shard piece(Shard whole, std::size_t index, std::size_t length) noexcept {
  return overlap(whole, {.offset = whole.offset + (index * length), .count = length});
}

/// One party's role in an exchange.
struct Part {
  Shard owns;   ///< The elements whose result it computes or, if nothing is reduced, already has.
  Shard wants;  ///< The elements whose result it needs.
};

/// One step of a collective. Each party's input goes to the elements' owner, who reduces it; then each result goes to
/// those who want it. Without a reducer only the second half happens, from `input` to `output`.
struct Exchange {
  enum class Level : std::uint8_t { intra_host, inter_host };

  Level level = Level::intra_host;
  const Reducer* reducer = nullptr;
  const std::byte* input = nullptr;  ///< May be the same as `output`.
  std::byte* output = nullptr;
  std::size_t count = 0;
  std::size_t input_size = 0;
  std::size_t output_size = 0;
  std::span<const Part> parts;  ///< One for each party, the same on all of them.
  bool spreads = true;          ///< False if every party owns just what it wants.
  /// An all-to-all, which has no reducer. Each party's input goes to the elements' owner, who keeps it in that party's
  /// own range of `output`. Nothing is moved from a party to itself.
  bool transposes = false;
  // The rest is for the inter-host level.
  Route route = Route::pairwise;
  Coding coding{};

  [[nodiscard]] constexpr std::size_t longest_owned() const noexcept {
    std::size_t longest = 0;
    for (const Part& part : parts) longest = std::max(longest, part.owns.count);
    return longest;
  }

  /// Without a reducer: the elements of one party's `input` that go to another.
  [[nodiscard]] constexpr Shard copied(std::size_t from, std::size_t to) const noexcept {
    return transposes ? parts[to].owns : overlap(parts[from].owns, parts[to].wants);
  }

  /// Where `shard`, a part of those, ends up in the receiver's `output`, in bytes.
  [[nodiscard]] constexpr std::size_t destination(std::size_t from, std::size_t to, Shard shard) const noexcept {
    const bool moves = transposes && shard.count != 0;
    return (moves ? shard.offset - parts[to].owns.offset + parts[from].owns.offset : shard.offset) * output_size;
  }
};

/// What one step of a resumable operation came to. A step never waits.
enum class Progress : std::uint8_t { blocked, moved, done };

}  // namespace lockstep::detail
