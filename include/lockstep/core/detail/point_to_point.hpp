// Messages between two replicas, with their types erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// One replica's end of a message.
struct PointToPoint {
  enum class Direction : std::uint8_t { send, receive };

  Direction direction = Direction::send;
  int peer = nobody;
  void* data = nullptr;  ///< A send only reads it.
  std::size_t count = 0;
  ElementType type = ElementType::uint8;

  /// `values` is a `std::span` or a `DeviceSpan`.
  template <class Span>
  [[nodiscard]] static PointToPoint of(Direction direction, Span values, int peer) {
    using T = std::remove_const_t<typename Span::element_type>;
    const Request request = request_on(std::span{const_cast<T*>(values.data()), values.size()}, Collective::broadcast);
    return {direction, peer, request.data, request.count, request.type};
  }

  [[nodiscard]] static PointToPoint send(std::span<const std::byte> bytes, int peer) {
    return of(Direction::send, bytes, peer);
  }

  [[nodiscard]] static PointToPoint receive(std::span<std::byte> bytes, int peer) {
    return of(Direction::receive, bytes, peer);
  }

  [[nodiscard]] bool is_send() const noexcept { return direction == Direction::send; }
  [[nodiscard]] std::size_t bytes() const noexcept { return count * size_of(type); }

  /// The same memory, for `overlap`. Empty for `nobody`.
  [[nodiscard]] Request memory() const noexcept {
    return {.type = type, .data = data, .count = peer == nobody ? 0 : count};
  }
};

/// An `all_to_all`: two buffers, each cut into a part for every replica.
struct AllToAll {
  struct Side {
    PointToPoint whole;
    std::vector<std::size_t> counts{};  ///< In objects. Only if it is uneven.
  };

  Side source;
  Side result;
  std::size_t units = 1;  ///< As in `kUnitsPer`.
  bool is_even = true;

  template <class Source, class Result>
  [[nodiscard]] static AllToAll of(Source source, Result result) {
    using T = std::remove_const_t<typename Result::element_type>;
    static_assert(std::is_same_v<std::remove_const_t<typename Source::element_type>, T>,
                  "lockstep: the source and the result of all_to_all must have the same element type");
    return {.source = {PointToPoint::of(PointToPoint::Direction::send, source, 0)},
            .result = {PointToPoint::of(PointToPoint::Direction::receive, result, 0)},
            .units = kUnitsPer<T>};
  }

  template <class Source, class Result>
  [[nodiscard]] static AllToAll of(Source source, std::span<const std::size_t> source_counts, Result result,
                                   std::span<const std::size_t> result_counts) {
    AllToAll call = of(source, result);
    call.source.counts.assign(source_counts.begin(), source_counts.end());
    call.result.counts.assign(result_counts.begin(), result_counts.end());
    call.is_even = false;
    return call;
  }

  /// The collective that opens it. That moves no data, and so only has the replicas compare their calls.
  [[nodiscard]] Request opening(bool is_on_device = false) const noexcept {
    return {.type = source.whole.type,
            .root = (is_even ? 0 : 1) + (is_on_device ? 2 : 0),
            .count = is_even ? source.whole.count : 0,
            .purpose = Purpose::all_to_all};
  }

  /// @throws ConfigError if the source's parts do not fill it.
  LOCKSTEP_DECL void require_source(std::size_t replicas) const;

  /// @throws ConfigError if the parts do not fill the buffers, or those overlap.
  LOCKSTEP_DECL void require_valid(std::size_t replicas) const;

  /// The messages that follow, with two to the replica itself. The call must be valid.
  [[nodiscard]] LOCKSTEP_DECL std::vector<PointToPoint> messages(std::size_t replicas) const;
};

/// What a replica sends to itself.
struct LocalCopy {
  const void* from;
  void* to;
  std::size_t bytes;
};

/// Checks a batch of `rank`, and pairs its messages to itself, in order.
/// @throws ConfigError if a peer is no replica, or one of those has no counterpart.
[[nodiscard]] LOCKSTEP_DECL std::vector<LocalCopy> local_copies(std::span<const PointToPoint> messages, int rank,
                                                                int replicas);

/// @throws ConfigError if the two buffers of `call` share a byte.
LOCKSTEP_DECL void require_separate(const PointToPoint& source, const PointToPoint& result, const char* call);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/point_to_point.ipp>
#endif
