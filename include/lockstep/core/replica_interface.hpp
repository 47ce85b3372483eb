// The typed collectives, written once above the type-erased `execute`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <numeric>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

template <class R>
concept Contiguous = std::ranges::contiguous_range<R> && std::ranges::sized_range<R>;

template <class R>
concept Writable = !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;

/// Whatever is not a range takes a collective's value form.
template <class T>
concept Value = !std::ranges::range<T>;

/// Can be sent as bytes. Pointers cannot, since they mean nothing in another worker.
template <class T>
concept Sendable = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

// Each check below names one mistake and its fix. It returns whether it held, so that the caller can stop there and
// the compiler prints that message alone.

template <class R>
consteval bool check_contiguous() {
  static_assert(Contiguous<R>,
                "lockstep: a collective needs its elements side by side in memory; "
                "pass a std::vector, std::array or std::span");
  return Contiguous<R>;
}

template <class R>
consteval bool check_in_place() {
  if constexpr (check_contiguous<R>()) {
    static_assert(Writable<R>, "lockstep: a collective writes its result into this buffer, but the buffer is const");
    static_assert(std::ranges::borrowed_range<R>,
                  "lockstep: a collective writes its result into this buffer, but it is a temporary and the result "
                  "would be lost; pass a named container or a std::span");
  }
  return Contiguous<R> && Writable<R> && std::ranges::borrowed_range<R>;
}

template <class T>
consteval bool check_element() {
  static_assert(Element<T>,
                "lockstep: only float, double, fp16, bf16 and integers of 8, 32 or 64 bits can be reduced; "
                "for a pointer and a count, pass std::span{pointer, count}");
  return Element<T>;
}

template <class T>
consteval bool check_sendable() {
  static_assert(Sendable<T>,
                "lockstep: elements are sent as bytes, so they must be trivially copyable and not pointers; "
                "for a pointer and a count, pass std::span{pointer, count}");
  return Sendable<T>;
}

template <class R>
consteval bool check_reducible() {
  return check_in_place<R>() && check_element<std::ranges::range_value_t<R>>();
}

/// How many `Request` elements one `T` is: types that cannot be reduced travel as bytes.
template <class T>
inline constexpr std::size_t kUnitsPer = Element<T> ? 1 : sizeof(T);

template <class T>
[[nodiscard]] constexpr Request request_on(std::span<T> values, Collective kind, Op op = Op::sum, int root = 0) {
  Request request{.kind = kind, .op = op, .root = root, .data = values.data(), .count = values.size() * kUnitsPer<T>};
  if constexpr (Element<T>) request.type = element_type_of<T>();
  return request;
}

template <class R>
[[nodiscard]] constexpr auto span_of(R& values) {
  return std::span{std::ranges::data(values), static_cast<std::size_t>(std::ranges::size(values))};
}

/// Calls `target.execute(arguments...)`. A target that also has `execute_as<Reduced>` is told the element type that is
/// reduced (`void` for none), which spares a program the compile time of the kernels it never uses.
template <class Reduced, class Target, class... Arguments>
void execute_as(Target& target, Arguments&... arguments) {
  if constexpr (requires { target.template execute_as<Reduced>(arguments...); }) {
    target.template execute_as<Reduced>(arguments...);
  } else {
    target.execute(arguments...);
  }
}

}  // namespace detail

/// The base of every `Replica`: it turns `Derived::execute(Request)` into the collectives that trainers call.
///
/// What holds for all of them:
/// - All replicas make the same calls in the same order, with the same element type, count, operation and root.
///   A count of zero is fine. One thread at a time uses a replica.
/// - On `Cpu` a call is complete when it returns. Replicas get the same bits, and so does every run with the same
///   replicas on the same hosts and transport.
/// - They throw `Mismatch`, `PeerLost`, `Timeout` or `ReplicaFailed` when the job has failed. The buffer's contents
///   are then unspecified, and every later call throws the same error.
/// - A root that is no replica's rank throws `ConfigError` before anything is sent.
template <class Derived>
class ReplicaInterface {
 public:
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
  template <std::ranges::range R>
  void all_reduce(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(detail::request_on(detail::span_of(values), Collective::all_reduce, op));
    }
  }

  /// Returns `op` of all replicas' `value`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T all_reduce(T value, Op op = sum) {
    all_reduce(std::span{&value, 1}, op);
    return value;
  }

  /// Like `all_reduce`, but only `root` gets the result. The other replicas' `values` stay as they are.
  template <std::ranges::range R>
  void reduce(R&& values, Op op = sum, int root = 0) {
    if constexpr (detail::check_reducible<R>()) {
      submit<std::ranges::range_value_t<R>>(
          detail::request_on(detail::span_of(values), Collective::reduce, op, checked_root(root)));
    }
  }

  /// Returns `op` of all replicas' `value` on `root`, and the replica's own `value` elsewhere.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T reduce(T value, Op op = sum, int root = 0) {
    reduce(std::span{&value, 1}, op, root);
    return value;
  }

  /// Like `all_reduce`, but each replica gets only its part, `shard_of(size(values))`, which is returned as a span
  /// into `values`. The rest of `values` is unspecified afterwards.
  template <std::ranges::range R>
  auto reduce_scatter(R&& values, Op op = sum) {
    if constexpr (detail::check_reducible<R>()) {
      const auto whole = detail::span_of(values);
      submit<std::ranges::range_value_t<R>>(detail::request_on(whole, Collective::reduce_scatter, op));
      const Shard mine = shard_of(whole.size());
      return whole.subspan(mine.offset, mine.count);
    }
  }

  /// Replaces `values` on every replica with those of `root`. Takes any trivially copyable element type.
  template <std::ranges::range R>
  void broadcast(R&& values, int root = 0) {
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<std::ranges::range_value_t<R>>()) {
      submit<void>(detail::request_on(detail::span_of(values), Collective::broadcast, sum, checked_root(root)));
    }
  }

  /// Returns the `value` of `root`.
  template <detail::Value T>
  [[nodiscard("the result is returned; the argument is not changed")]] T broadcast(T value, int root = 0) {
    broadcast(std::span{&value, 1}, root);
    return value;
  }

  /// Returns a `std::vector` of all replicas' `values`, joined in rank order. Here the counts may differ between
  /// replicas. Takes any trivially copyable element type but `bool`.
  template <std::ranges::range R>
  [[nodiscard]] auto all_gather(const R& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_contiguous<const R&>() && check_gatherable<T>()) {
      const auto mine = detail::span_of(values);
      std::vector<std::size_t> bounds(replica_count() + 1);
      bounds[own_index() + 1] = mine.size() * detail::kUnitsPer<T>;
      Request sizes = detail::request_on(std::span{bounds}.subspan(1), Collective::all_gather);
      sizes.purpose = detail::Purpose::gather_sizes;
      submit<void>(sizes);
      std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
      return gather(mine, bounds);
    }
  }

  /// Returns a `std::vector` of all replicas' `value`, in rank order.
  template <detail::Value T>
  [[nodiscard]] auto all_gather(T value) {
    if constexpr (check_gatherable<T>()) {
      std::vector<T> all(replica_count(), value);
      all_gather_in_place(all);
      return all;
    }
  }

  /// The other half of `reduce_scatter`: each replica gives its `shard_of(size(values))` and gets all the others.
  /// Takes any trivially copyable element type.
  template <std::ranges::range R>
  void all_gather_in_place(R&& values) {
    using T = std::ranges::range_value_t<R>;
    if constexpr (detail::check_in_place<R>() && detail::check_sendable<T>()) {
      const auto whole = detail::span_of(values);
      Request request = detail::request_on(whole, Collective::all_gather);
      std::vector<std::size_t> bounds;
      if constexpr (detail::kUnitsPer<T> > 1) {  // the parts must end between objects, not between any two bytes
        for (std::size_t index = 0; index <= replica_count(); ++index) {
          bounds.push_back(detail::even_shard(whole.size(), replica_count(), index).offset * sizeof(T));
        }
        request.bounds = bounds;
      }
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
    detail::execute_as<Reduced>(self(), request);
  }

  template <class T>
  static consteval bool check_gatherable() {
    static_assert(!std::is_same_v<T, bool>, "lockstep: std::vector<bool> cannot hold the result; gather std::uint8_t");
    return !std::is_same_v<T, bool> && detail::check_sendable<T>();
  }

  [[nodiscard]] int checked_root(int root) const {
    if (root < 0 || root >= self().size()) {
      throw ConfigError{detail::text("the root is ", root, ", but the ranks are 0 to ", self().size() - 1)};
    }
    return root;
  }

  template <class T>
  [[nodiscard]] auto gather(std::span<T> mine, std::span<const std::size_t> bounds) {
    using Plain = std::remove_const_t<T>;
    constexpr std::size_t units = detail::kUnitsPer<Plain>;
    // Rounded up: if the replicas' types differ, the bounds need not be whole objects. The call below reports that.
    const auto blank = std::bit_cast<Plain>(std::array<std::byte, sizeof(Plain)>{});  // it may have no constructor
    std::vector<Plain> all((bounds.back() + units - 1) / units, blank);
    std::ranges::copy(mine, all.data() + (bounds[own_index()] / units));
    Request request = detail::request_on(std::span{all}, Collective::all_gather);
    request.bounds = bounds;
    submit<void>(request);
    return all;
  }
};

}  // namespace lockstep
