// What a collective accepts, and how that becomes a `Request`.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <numeric>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

template <class R>
concept Contiguous = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && !OnDevice<R>;

template <class R>
concept Writable = !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;

template <class R>
concept HostRange = std::ranges::range<R> && !OnDevice<R>;

/// Whatever is not a buffer takes a collective's value form: by reference, so that an array does not become a pointer.
template <class T>
concept Value = !std::ranges::range<T> && !OnDevice<T>;

/// Can be sent as bytes. Pointers cannot, since they mean nothing in another worker.
template <class T>
concept Sendable = (std::is_trivially_copyable_v<T> || Reducible<T>) && !std::is_pointer_v<T>;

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
  static_assert(Reducible<T>,
                "lockstep: only float, double, fp16, bf16 and integers of 8, 32 or 64 bits can be reduced, "
                "and types that lockstep::ElementOf maps to one of the same size; for a pointer and a count, pass "
                "std::span{pointer, count}, or on a GPU lockstep::device_span(pointer, count)");
  return Reducible<T>;
}

template <class T>
consteval bool check_sendable() {
  static_assert(Sendable<T>,
                "lockstep: elements are sent as bytes, so they must be trivially copyable and not pointers; "
                "for a pointer and a count, pass std::span{pointer, count}, or on a GPU "
                "lockstep::device_span(pointer, count)");
  return Sendable<T>;
}

template <class R>
consteval bool check_reducible() {
  return check_in_place<R>() && check_element<std::ranges::range_value_t<R>>();
}

/// How many `Request` elements one `T` is: types that cannot be reduced travel as bytes.
template <class T>
inline constexpr std::size_t kUnitsPer = Reducible<T> ? 1 : sizeof(T);

/// `values` is a `std::span` or a `DeviceSpan`.
template <class Span>
[[nodiscard]] constexpr Request request_on(Span values, Collective kind, Op op = Op::sum, int root = 0) {
  using T = typename Span::element_type;
  Request request{.kind = kind, .op = op, .root = root, .data = values.data(), .count = values.size() * kUnitsPer<T>};
  if constexpr (Reducible<T>) request.type = element_type_of<StandsFor<T>>();
  return request;
}

template <class R>
[[nodiscard]] constexpr auto span_of(R& values) {
  return std::span{std::ranges::data(values), static_cast<std::size_t>(std::ranges::size(values))};
}

/// The `bounds` of an in-place gather of `count` objects. Those that travel as bytes need them, so that the parts end
/// between objects and not between any two bytes.
template <class T>
[[nodiscard]] std::vector<std::size_t> object_bounds(std::size_t count, int replicas) {
  std::vector<std::size_t> bounds;
  if constexpr (kUnitsPer<T> > 1) {
    const auto parts = static_cast<std::size_t>(replicas);
    for (std::size_t part = 0; part <= parts; ++part)
      bounds.push_back(even_shard(count, parts, part).offset * sizeof(T));
  }
  return bounds;
}

/// Whether the buffers of two requests share a byte.
[[nodiscard]] LOCKSTEP_DECL bool overlap(const Request& one, const Request& other) noexcept;

LOCKSTEP_DECL void require_root(int root, int replicas);

LOCKSTEP_DECL void require_same_length(std::string_view call, std::size_t from, std::size_t to);

/// @throws ConfigError if the two buffers share some of their bytes, but not all.
LOCKSTEP_DECL void require_apart_or_same(std::string_view call, const void* from, std::size_t from_bytes,
                                         const void* to, std::size_t to_bytes);

/// For the two sides of a device's `copy` or `cast`. @throws ConfigError as the two above do.
template <class From, class To>
void require_matching_sides(std::string_view call, const From& from, To& to) {
  const std::size_t count = std::ranges::size(from);
  require_same_length(call, count, std::ranges::size(to));
  require_apart_or_same(call, std::ranges::data(from), count * sizeof(*std::ranges::data(from)), std::ranges::data(to),
                        count * sizeof(*std::ranges::data(to)));
}

/// Where each replica's `own` units start in the result of a gather, and at last the total. `exchange` runs a request.
template <class Exchange>
[[nodiscard]] std::vector<std::size_t> gather_bounds(std::size_t own, int rank, int replicas, Exchange exchange) {
  std::vector<std::size_t> bounds(static_cast<std::size_t>(replicas) + 1);
  bounds[static_cast<std::size_t>(rank) + 1] = own;
  Request sizes = request_on(std::span{bounds}.subspan(1), Collective::all_gather);
  sizes.purpose = Purpose::gather_sizes;
  exchange(sizes);
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  return bounds;
}

template <class Target, class Reduced, class... Arguments>
concept ExecutesAs =
    requires(Target& target, Arguments&... arguments) { target.template execute_as<Reduced>(arguments...); };

/// Calls `target.execute(arguments...)`. A target that also has `execute_as<Reduced>` is told the element type that is
/// reduced (`void` for none), which spares a program the compile time of the kernels it never uses.
template <class Reduced, class Target, class... Arguments>
void execute_as(Target& target, Arguments&... arguments) {
  if constexpr (ExecutesAs<Target, Reduced, Arguments...>) {
    target.template execute_as<Reduced>(arguments...);
  } else {
    target.execute(arguments...);
  }
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/arguments.ipp>
#endif
