// Several collectives that start as one.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/arguments.hpp>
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

}  // namespace detail

/// A list of in-place collectives, for `replica.start`. Many small tensors cost little more than one: NCCL launches a
/// group once, and on the host, small all-reduces in a row travel together. Build it once and start it every step.
///
/// Each member adds the call of the same name, takes memory of any type that can be reduced, and returns the group. For
/// a replica on `Cpu` that is a contiguous range, and on `Cuda` a `DeviceSpan` or an `allocate`d buffer. The memory
/// must outlive the group's use.
/// @throws ConfigError if the memory overlaps that of an earlier call, since the calls run in no set order.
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
  /// @}

  /// @name A pointer and a count do not compile, and the message says what to pass.
  /// @{
  using PointerAndCountOverloads::all_gather_in_place;
  using PointerAndCountOverloads::all_reduce;
  using PointerAndCountOverloads::broadcast;
  using PointerAndCountOverloads::reduce;
  using PointerAndCountOverloads::reduce_scatter;
  /// @}

  /// Adds a call whose types are erased, such as one of another group.
  LOCKSTEP_DECL void append(const Request& request, bool is_on_device);

  /// The calls so far, for a model of `Device` to carry out.
  [[nodiscard]] std::span<const Request> requests() const noexcept { return requests_; }

  /// Whether any of them is on GPU memory.
  [[nodiscard]] bool has_device_memory() const noexcept { return has_device_memory_; }

 private:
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
  bool has_device_memory_ = false;
};

namespace detail {

/// Whether the buffers of two requests share a byte.
[[nodiscard]] LOCKSTEP_DECL bool overlap(const Request& one, const Request& other) noexcept;

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/call_group.ipp>
#endif
