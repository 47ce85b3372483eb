// The typed messages and `all_to_all`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/pointer_and_count.hpp>
#include <lockstep/core/streams.hpp>
#include <numeric>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {

/// What `all_to_all_uneven` returns.
template <class T>
struct Received {
  std::vector<T> values;            ///< All replicas' parts for this one, joined in rank order.
  std::vector<std::size_t> counts;  ///< How many came from each.
};

/// The part of `ReplicaInterface` that moves data between pairs of replicas. Its calls take host or GPU memory of any
/// trivially copyable element type, and complete and fail as the collectives do. `stream` is for GPU memory.
///
/// A message is not collective. Those from one replica to another are matched in order, within one group, and both
/// ends must give the same type and count. A send of any size waits for its receiver. Replicas that wait for each other
/// in a cycle all get a `Mismatch` that lists it.
///
/// They throw `ConfigError` before anything is sent for a peer that is neither a rank nor `nobody`, and for a source
/// that overlaps its result. A model of `Replica` of your own has them only if it passes on a strategy's `context()`.
template <class Derived>
class MessageInterface : public detail::PointerAndCountOverloads {
 public:
  /// Sends `values` to the replica of rank `to`, which must be another.
  template <class M, class R = Derived>
    requires(!detail::Value<M>)
  void send(const M& values, int to, StreamOf<R> stream = {}) {
    if constexpr (detail::check_message<const M&, false>()) {
      move<M>(std::array{Message::of(Direction::send, detail::view_of(values), to)}, stream);
    }
  }

  /// Sends one value.
  template <detail::Value T>
  void send(const T& value, int to) {
    send(std::span{&value, 1}, to);
  }

  /// Fills `values` with what the replica of rank `from` sends, which must be another.
  template <class M, class R = Derived>
    requires(!detail::Value<M>)
  void receive(M&& values, int from, StreamOf<R> stream = {}) {
    if constexpr (detail::check_message<M, true>()) {
      move<M>(std::array{Message::of(Direction::receive, detail::view_of(values), from)}, stream);
    }
  }

  /// Returns the one value that `from` sends; from `nobody`, all zeroes.
  template <detail::Value T>
  [[nodiscard]] T receive(int from) {
    T value = blank<T>();
    receive(std::span{&value, 1}, from);
    return value;
  }

  /// A `send` and a `receive` that are under way at once, so that neighbours cannot block each other. Either may meet
  /// a plain call at its other end. Both peers may be this replica itself.
  template <class Source, class Result, class R = Derived>
  void send_receive(const Source& source, int to, Result&& result, int from, StreamOf<R> stream = {}) {
    if constexpr (detail::check_source_and_result<const Source&, Result>()) {
      const std::array messages{Message::of(Direction::send, detail::view_of(source), to),
                                Message::of(Direction::receive, detail::view_of(result), from)};
      detail::require_separate(messages[0], messages[1], "send_receive");
      move<Source>(messages, stream);
    }
  }

  /// Collective: cuts `source` into `size()` equal parts, and sends part `r` to replica `r`. `result`, of the same
  /// length, gets the parts for this replica in rank order. @throws ConfigError if the lengths do not allow that.
  template <class Source, class Result, class R = Derived>
  void all_to_all(const Source& source, Result&& result, StreamOf<R> stream = {}) {
    if constexpr (detail::check_source_and_result<const Source&, Result>()) {
      transpose<Source>(detail::AllToAll::of(detail::view_of(source), detail::view_of(result)), stream);
    }
  }

  /// The same with parts of any lengths, which fill their buffers: `source_counts[r]` elements go to replica `r`, and
  /// `result_counts[r]` come from it.
  template <class Source, class Result, class R = Derived>
  void all_to_all(const Source& source, std::span<const std::size_t> source_counts, Result&& result,
                  std::span<const std::size_t> result_counts, StreamOf<R> stream = {}) {
    if constexpr (detail::check_source_and_result<const Source&, Result>()) {
      transpose<Source>(
          detail::AllToAll::of(detail::view_of(source), source_counts, detail::view_of(result), result_counts), stream);
    }
  }

  /// The same on host memory, for a replica that does not know how much will come. Returns a `Received`.
  template <detail::HostRange Source>
  [[nodiscard]] auto all_to_all_uneven(const Source& source, std::span<const std::size_t> counts) {
    using T = std::ranges::range_value_t<Source>;
    static_assert(!std::is_same_v<T, bool>, "lockstep: std::vector<bool> cannot hold the result; send std::uint8_t");
    if constexpr (!std::is_same_v<T, bool> && detail::check_message<const Source&, false>()) {
      detail::AllToAll::of(detail::span_of(source), counts, std::span<T>{}, {})
          .require_source(static_cast<std::size_t>(derived().size()));
      Received<T> got{.values = {}, .counts = std::vector<std::size_t>(counts.size())};
      all_to_all(counts, got.counts);
      got.values.assign(std::accumulate(got.counts.begin(), got.counts.end(), std::size_t{0}), blank<T>());
      all_to_all(source, counts, got.values, got.counts);
      return got;
    }
  }

  /// @name A pointer and a count do not compile, and the message says what to pass.
  /// @{
  using PointerAndCountOverloads::receive;
  using PointerAndCountOverloads::send;
  /// @}

 protected:
  /// For a type that may have no constructor.
  template <class T>
  [[nodiscard]] static T blank() {
    return std::bit_cast<T>(std::array<std::byte, sizeof(T)>{});
  }

 private:
  using Message = detail::PointToPoint;
  using Direction = Message::Direction;

  [[nodiscard]] Derived& derived() { return static_cast<Derived&>(*this); }

  void require_on_host([[maybe_unused]] const Message& message) {
    if constexpr (detail::HasStreams<Derived>) {
      if (message.memory().count != 0) derived().device().require_host_memory(message.data);
    }
  }

  template <class M, class Stream>
  void move(std::span<const Message> messages, [[maybe_unused]] Stream stream) {
    if constexpr (!detail::OnDevice<M>) {
      for (const Message& message : messages) require_on_host(message);
      detail::ErasedReplica::of(derived()).exchange(messages, detail::Purpose::as_named);
    } else if constexpr (detail::check_streams<Derived>()) {
      CallGroup calls;
      for (const Message& message : messages) calls.append(message, true);
      derived().device().enqueue(calls, stream);
    }
  }

  template <class M, class Stream>
  void transpose(const detail::AllToAll& call, [[maybe_unused]] Stream stream) {
    if constexpr (!detail::OnDevice<M>) {
      require_on_host(call.source.whole);
      require_on_host(call.result.whole);
      detail::ErasedReplica::of(derived()).all_to_all(call);
    } else if constexpr (detail::check_streams<Derived>()) {
      CallGroup calls;
      calls.append(call, true);
      derived().device().enqueue(calls, stream);
    }
  }
};

}  // namespace lockstep
