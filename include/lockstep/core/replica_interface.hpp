// The typed collectives, written once above the type-erased `execute`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/device_collectives.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {

/// The base of every `Replica`: it turns `Derived::execute(Request)` into the collectives that trainers call.
///
/// What holds for all of them:
/// - All replicas make the same calls in the same order, with the same element type, count, operation and root.
///   A count of zero is fine. One thread at a time uses a replica.
/// - On host memory a call is complete when it returns, whatever the device. Replicas get the same bits, and so does
///   every run with the same replicas on the same hosts and transport.
/// - They throw `Mismatch`, `PeerLost`, `Timeout` or `ReplicaFailed` when the job has failed. The buffer's contents
///   are then unspecified, and every later call throws the same error.
/// - A root that is no replica's rank throws `ConfigError` before anything is sent.
template <class Derived>
class ReplicaInterface : public DeviceCollectives<Derived> {
 public:
  /// @name The forms for GPU memory.
  /// @{
  using DeviceCollectives<Derived>::all_reduce;
  using DeviceCollectives<Derived>::reduce;
  using DeviceCollectives<Derived>::reduce_scatter;
  using DeviceCollectives<Derived>::broadcast;
  using DeviceCollectives<Derived>::all_gather;
  using DeviceCollectives<Derived>::all_gather_in_place;
  /// @}

  /// Whether this is rank 0, the replica that usually prints and saves.
  [[nodiscard]] bool is_chief() const { return self().rank() == 0; }

  /// This replica's part of `count` elements in `reduce_scatter` and `all_gather_in_place`. Parts are in rank order
  /// and differ in length by one at most, the longer ones first.
  [[nodiscard]] Shard shard_of(std::size_t count) const {
    return Request{.count = count}.shard(self().rank(), self().size());
  }

  /// Returns once every replica has called it.
  void barrier() { submit<void>(Request{}); }

  /// Replaces `values` on every replica with `op` of all replicas' values, element by element.
  template <detail::HostRange R>
  void all_reduce(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(detail::request_on(detail::span_of(values), Collective::all_reduce, op));
    }
  }

  /// Returns `op` of all replicas' `value`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T all_reduce(const T& value, Op op = sum) {
    T result = value;
    all_reduce(std::span{&result, 1}, op);
    return result;
  }

  /// Like `all_reduce`, but only `root` gets the result. The other replicas' `values` stay as they are.
  template <detail::HostRange R>
  void reduce(R&& values, Op op = sum, int root = 0) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(
          detail::request_on(detail::span_of(values), Collective::reduce, op, checked_root(root)));
    }
  }

  /// Returns `op` of all replicas' `value` on `root`, and the replica's own `value` elsewhere.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T reduce(const T& value, Op op = sum,
                                                                                int root = 0) {
    T result = value;
    reduce(std::span{&result, 1}, op, root);
    return result;
  }

  /// Like `all_reduce`, but each replica gets only its part, `shard_of(size(values))`, which is returned as a span
  /// into `values`. The rest of `values` is unspecified afterwards.
  template <detail::HostRange R>
  auto reduce_scatter(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      const auto whole = detail::span_of(values);
      submit<std::ranges::range_value_t<R>>(detail::request_on(whole, Collective::reduce_scatter, op));
      const Shard mine = shard_of(whole.size());
      return whole.subspan(mine.offset, mine.count);
    }
  }

  /// Replaces `values` on every replica with those of `root`. Takes any trivially copyable element type.
  template <detail::HostRange R>
  void broadcast(R&& values, int root = 0) {
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<std::ranges::range_value_t<R>>()) {
      submit<void>(detail::request_on(detail::span_of(values), Collective::broadcast, sum, checked_root(root)));
    }
  }

  /// Returns the `value` of `root`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T broadcast(const T& value, int root = 0) {
    T result = value;
    broadcast(std::span{&result, 1}, root);
    return result;
  }

  /// Returns a `std::vector` of all replicas' `values`, joined in rank order. Here the counts may differ between
  /// replicas. Takes any trivially copyable element type but `bool`.
  template <detail::HostRange R>
  [[nodiscard]] auto all_gather(const R& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_contiguous<const R&>() && check_gatherable<T>()) {
      const auto mine = detail::span_of(values);
      if constexpr (detail::HasStreams<Derived>) {  // here the host reads `values` before the device sees them
        if (!mine.empty()) detail::DeviceAccess::require_host_memory(self().device(), mine.data());
      }
      return gather(mine, detail::gather_bounds(mine.size() * detail::kUnitsPer<T>, self().rank(), self().size(),
                                                [this](const Request& sizes) { this->template submit<void>(sizes); }));
    }
  }

  /// Returns a `std::vector` of all replicas' `value`, in rank order.
  template <detail::Value T>
  [[nodiscard]] auto all_gather(const T& value) {
    if constexpr (check_gatherable<T>()) {
      std::vector<T> all(replica_count(), value);
      all_gather_in_place(all);
      return all;
    }
  }

  /// The other half of `reduce_scatter`: each replica gives its `shard_of(size(values))` and gets all the others.
  /// Takes any trivially copyable element type.
  template <detail::HostRange R>
  void all_gather_in_place(R&& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<T>()) {
      const auto whole = detail::span_of(values);
      Request request = detail::request_on(whole, Collective::all_gather);
      const auto bounds = detail::object_bounds<T>(whole.size(), self().size());
      request.bounds = bounds;
      submit<void>(request);
    }
  }

 private:
  [[nodiscard]] Derived& self() { return static_cast<Derived&>(*this); }
  [[nodiscard]] const Derived& self() const { return static_cast<const Derived&>(*this); }
  [[nodiscard]] std::size_t replica_count() const { return static_cast<std::size_t>(self().size()); }
  [[nodiscard]] std::size_t own_index() const { return static_cast<std::size_t>(self().rank()); }

  template <class Reduced>
  void submit(const Request& request) {
    detail::execute_as<detail::StandsFor<Reduced>>(self(), request);
  }

  template <class T>
  static consteval bool check_gatherable() {
    static_assert(!std::is_same_v<T, bool>, "lockstep: std::vector<bool> cannot hold the result; gather std::uint8_t");
    return !std::is_same_v<T, bool> && detail::check_sendable<T>();
  }

  [[nodiscard]] int checked_root(int root) const {
    detail::require_root(root, self().size());
    return root;
  }

  template <class T>
  [[nodiscard]] auto gather(std::span<T> mine, std::span<const std::size_t> bounds) {
    using Plain = std::remove_const_t<T>;
    constexpr std::size_t units = detail::kUnitsPer<Plain>;
    // Rounded up: if the replicas' types differ, the bounds need not be whole objects. The call below reports that.
    const auto blank = std::bit_cast<Plain>(std::array<std::byte, sizeof(Plain)>{});  // it may have no constructor
    std::vector<Plain> all(detail::divide_up(bounds.back(), units), blank);
    std::ranges::copy(mine, all.data() + (bounds[own_index()] / units));
    Request request = detail::request_on(std::span{all}, Collective::all_gather);
    request.bounds = bounds;
    submit<void>(request);
    return all;
  }
};

}  // namespace lockstep
