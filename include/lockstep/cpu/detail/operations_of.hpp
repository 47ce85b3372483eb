// Which class works on a device's memory.
#pragma once

#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <type_traits>

namespace lockstep::detail {

/// The class whose `Span`, `Stream`, `copy`, `scale`, `zero`, `add`, `pack`, `unpack` and `squared_norm` serve `D`:
/// itself if it has memory of its own, and otherwise `Cpu`.
template <class D>
using OperationsOf = std::conditional_t<HasOwnMemory<D>, D, Cpu>;

template <class D, class T>
using SpanOn = typename OperationsOf<D>::template Span<T>;

template <class D>
using StreamOn = typename StreamChoice<D>::type;

/// An `OperationsOf<D>`, or a reference to one.
template <class D>
[[nodiscard]] decltype(auto) operations_of([[maybe_unused]] D& device) {
  if constexpr (HasOwnMemory<D>) {
    return device;
  } else {
    return Cpu{};
  }
}

/// The same for `Memory`, a range or a span that the user gave. It may be the host's on any replica.
template <class Memory, class R>
[[nodiscard]] decltype(auto) operations_for([[maybe_unused]] R& replica) {
  if constexpr (OnDevice<Memory>) {
    static_assert(check_streams<R>());
    return replica.device();
  } else {
    return Cpu{};
  }
}

/// The stream to give to `operations_for<Memory>`.
template <class Memory, class Stream>
[[nodiscard]] auto stream_for([[maybe_unused]] Stream stream) {
  if constexpr (OnDevice<Memory>) {
    return stream;
  } else {
    return NoStream{};
  }
}

}  // namespace lockstep::detail
