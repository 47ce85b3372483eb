// Several collectives that start as one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

struct GroupAccess;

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

[[nodiscard]] inline bool overlap(const Request& one, const Request& other) noexcept {
  const auto start = [](const Request& request) { return reinterpret_cast<std::uintptr_t>(request.data); };
  const auto end = [&](const Request& request) { return start(request) + (request.count * size_of(request.type)); };
  return std::max(start(one), start(other)) < std::min(end(one), end(other));
}

}  // namespace detail

/// A list of in-place collectives, for `replica.start`. Many small tensors cost little more than one: NCCL launches a
/// group once, and on the host, small all-reduces in a row travel together. Build it once and start it every step.
///
/// Each member adds the call of the same name, takes memory of any type that can be reduced, and returns the group. For
/// a replica on `Cpu` that is a contiguous range, and on `Cuda` a `DeviceSpan` or an `allocate`d buffer. The memory
/// must outlive the group's use.
/// @throws ConfigError if the memory overlaps that of an earlier call, since the calls run in no set order.
class CallGroup {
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

 private:
  friend struct detail::GroupAccess;

  template <class M>
  CallGroup& add(std::remove_reference_t<M>& values, Collective kind, Op op, int root) {
    if constexpr (detail::OnDevice<M>) {
      if constexpr (detail::check_device_in_place<M>() && detail::check_element<detail::DeviceElement<M>>()) {
        append(detail::request_on(device_span(values), kind, op, root));
        has_device_memory_ = true;
      }
    } else if constexpr (detail::check_reducible<M>()) {
      append(detail::request_on(detail::span_of(values), kind, op, root));
    }
    return *this;
  }

  void append(const Request& request) {
    for (std::size_t earlier = 0; earlier < requests_.size(); ++earlier) {
      if (!detail::overlap(requests_[earlier], request)) continue;
      throw ConfigError{detail::text("call ", requests_.size() + 1, " of a group overlaps the memory of call ",
                                     earlier + 1, "; list a shared tensor once, or start two groups")};
    }
    requests_.push_back(request);
  }

  std::vector<Request> requests_;
  bool has_device_memory_ = false;
};

namespace detail {

struct GroupAccess {
  [[nodiscard]] static std::span<const Request> requests(const CallGroup& group) noexcept { return group.requests_; }
  [[nodiscard]] static bool has_device_memory(const CallGroup& group) noexcept { return group.has_device_memory_; }
};

}  // namespace detail
}  // namespace lockstep
