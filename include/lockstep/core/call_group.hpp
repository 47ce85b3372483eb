// Several collectives that start as one.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/pointer_and_count.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

template <class M>
consteval bool check_device_in_place() {
  constexpr bool writable = !std::is_const_v<DeviceElement<M>>;
  constexpr bool lasting = kIsDeviceSpan<std::remove_cvref_t<M>> || std::is_lvalue_reference_v<M>;
  static_assert(writable, "lockstep: a collective writes its result into this buffer, but the buffer is const");
  static_assert(lasting,
                "lockstep: a collective writes its result into this buffer, but it is a temporary and the result "
                "would be lost; pass a named buffer or a lockstep::device_span");
  return writable && lasting;
}

/// Checks a buffer that a call sends from, or with `kIsResult` receives into. It is host or GPU memory.
template <class M, bool kIsResult>
consteval bool check_message() {
  if constexpr (OnDevice<M>) {
    if constexpr (kIsResult) {
      if constexpr (!check_device_in_place<M>()) return false;
    }
    return check_sendable<std::remove_const_t<DeviceElement<M>>>();
  } else if constexpr (kIsResult) {
    return check_in_place<M>() && check_sendable<std::ranges::range_value_t<M>>();
  } else {
    return check_contiguous<M>() && check_sendable<std::ranges::range_value_t<M>>();
  }
}

template <class Source, class Result>
consteval bool check_source_and_result() {
  static_assert(OnDevice<Source> == OnDevice<Result>,
                "lockstep: the source and the result must both be host memory, or both GPU memory");
  return OnDevice<Source> == OnDevice<Result> && check_message<Source, false>() && check_message<Result, true>();
}

template <class M>
consteval bool check_outlasts_call() {
  constexpr bool lasting = OnDevice<M> ? kIsDeviceSpan<std::remove_cvref_t<M>> || std::is_lvalue_reference_v<M>
                                       : std::ranges::borrowed_range<M>;
  static_assert(lasting, "lockstep: a CallGroup reads this buffer later, but it is a temporary; pass a named one");
  return lasting;
}

/// A `std::span` or a `DeviceSpan`.
template <class M>
[[nodiscard]] auto view_of(M& memory) {
  if constexpr (OnDevice<M>) {
    return device_span(memory);
  } else {
    return span_of(memory);
  }
}

}  // namespace detail

/// A list of in-place collectives and of messages, for `replica.start`. Many small tensors cost little more than one:
/// NCCL launches a group once, and on the host, small all-reduces in a row travel together. Build it once and start it
/// every step.
///
/// Each member adds the call of the same name, takes memory of any type that can be reduced, and returns the group. For
/// a replica on `Cpu` that is a contiguous range, and on `Cuda` a `DeviceSpan` or an `allocate`d buffer. The memory
/// must outlive the group's use.
///
/// All its sends and receives are under way at once, so they cannot block each other. Those to or from one peer are
/// matched in order. A group of nothing else is not collective.
/// @throws ConfigError if the memory overlaps that of an earlier call, since the calls run in no set order. Memory that
/// is only sent may be listed more than once.
class CallGroup : public detail::PointerAndCountOverloads {
 public:
  /// @name The collectives.
  /// @{
  template <class M>
  CallGroup& all_reduce(M&& values, Op op = sum) {
    return add<M>(values, Collective::all_reduce, op, 0);
  }
  template <class M>
  CallGroup& reduce(M&& values, Op op = sum, int root = 0) {
    return add<M>(values, Collective::reduce, op, root);
  }
  template <class M>
  CallGroup& reduce_scatter(M&& values, Op op = sum) {
    return add<M>(values, Collective::reduce_scatter, op, 0);
  }
  template <class M>
  CallGroup& broadcast(M&& values, int root = 0) {
    return add<M>(values, Collective::broadcast, sum, root);
  }
  template <class M>
  CallGroup& all_gather_in_place(M&& values) {
    return add<M>(values, Collective::all_gather, sum, 0);
  }
  template <class Source, class Result>
  CallGroup& all_to_all(Source&& source, Result&& result) {
    if constexpr (detail::check_source_and_result<Source, Result>() && detail::check_outlasts_call<Source>()) {
      append(detail::AllToAll::of(detail::view_of(source), detail::view_of(result)), detail::OnDevice<Source>);
    }
    return *this;
  }
  template <class Source, class Result>
  CallGroup& all_to_all(Source&& source, std::span<const std::size_t> source_counts, Result&& result,
                        std::span<const std::size_t> result_counts) {
    if constexpr (detail::check_source_and_result<Source, Result>() && detail::check_outlasts_call<Source>()) {
      append(detail::AllToAll::of(detail::view_of(source), source_counts, detail::view_of(result), result_counts),
             detail::OnDevice<Source>);
    }
    return *this;
  }
  /// @}

  /// @name The messages. These and `all_to_all` take any trivially copyable element type.
  /// @{
  template <class M>
  CallGroup& send(M&& values, int to) {
    if constexpr (detail::check_message<M, false>() && detail::check_outlasts_call<M>()) {
      append(detail::PointToPoint::of(Direction::send, detail::view_of(values), to), detail::OnDevice<M>);
    }
    return *this;
  }
  template <class M>
  CallGroup& receive(M&& values, int from) {
    if constexpr (detail::check_message<M, true>()) {
      append(detail::PointToPoint::of(Direction::receive, detail::view_of(values), from), detail::OnDevice<M>);
    }
    return *this;
  }
  /// @}

  /// @name A pointer and a count do not compile, and the message says what to pass.
  /// @{
  using PointerAndCountOverloads::all_gather_in_place;
  using PointerAndCountOverloads::all_reduce;
  using PointerAndCountOverloads::broadcast;
  using PointerAndCountOverloads::receive;
  using PointerAndCountOverloads::reduce;
  using PointerAndCountOverloads::reduce_scatter;
  using PointerAndCountOverloads::send;
  /// @}

  /// @name Add a call whose types are erased, such as one of another group.
  /// @{
  LOCKSTEP_DECL void append(const Request& request, bool is_on_device);
  LOCKSTEP_DECL void append(const detail::PointToPoint& message, bool is_on_device);
  LOCKSTEP_DECL void append(detail::AllToAll call, bool is_on_device);
  /// @}

  /// @name The calls so far, for a model of `Device` to carry out.
  /// @{
  [[nodiscard]] std::span<const Request> requests() const noexcept { return requests_; }
  [[nodiscard]] std::span<const detail::PointToPoint> messages() const noexcept { return messages_; }
  [[nodiscard]] std::span<const detail::AllToAll> all_to_alls() const noexcept { return all_to_alls_; }
  /// @}

  /// Whether any of them is on GPU memory.
  [[nodiscard]] bool has_device_memory() const noexcept { return has_device_memory_; }

 private:
  using Direction = detail::PointToPoint::Direction;

  LOCKSTEP_DECL void require_unlisted(const Request& memory, bool is_written) const;

  template <class M>
  CallGroup& add(std::remove_reference_t<M>& values, Collective kind, Op op, int root) {
    if constexpr (detail::OnDevice<M>) {
      if constexpr (detail::check_device_in_place<M>() && detail::check_element<detail::DeviceElement<M>>()) {
        append(detail::request_on(device_span(values), kind, op, root), true);
      }
    } else if constexpr (detail::check_reducible<M>()) {
      append(detail::request_on(detail::span_of(values), kind, op, root), false);
    }
    return *this;
  }

  std::vector<Request> requests_;
  std::vector<detail::PointToPoint> messages_;
  std::vector<detail::AllToAll> all_to_alls_;
  bool has_device_memory_ = false;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/call_group.ipp>
#endif
