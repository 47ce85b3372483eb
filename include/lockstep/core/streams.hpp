// What the rest of lockstep knows of a device with streams. It needs no CUDA header.
#pragma once

#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/request.hpp>

namespace lockstep::detail {

template <class R>
concept HasStreams = requires { typename R::device_type::Stream; };

/// The stream of a device that has none.
struct NoStream {};

template <class R>
struct StreamChoice {
  using type = NoStream;
};

template <HasStreams R>
struct StreamChoice<R> {
  using type = typename R::device_type::Stream;
};

template <class R>
using StreamOf = typename StreamChoice<R>::type;

template <class R>
consteval bool check_streams() {
  static_assert(HasStreams<R>,
                "lockstep: this is GPU memory, but the replica's device is not a GPU; use a strategy on "
                "lockstep::Cuda, or pass host memory");
  return HasStreams<R>;
}

/// The way to the members that a device with streams keeps from its users.
struct DeviceAccess {
  static void enqueue(auto& device, const Request& request, auto stream) { device.enqueue(request, stream); }
  static auto start(auto& device, const CallGroup& group, auto stream) { return device.start(group, stream); }
  static void synchronize(auto& device, auto stream) { device.synchronize(stream); }
  static void require_host_memory(auto& device, const void* data) { device.require_host_memory(data); }
  static void zero(auto& device, auto values, auto stream) { device.zero(values, stream); }
  static void add(auto& device, auto terms, auto total, auto stream) { device.add(terms, total, stream); }
  static const auto& kernels(auto& device) { return device.engine_->kernels(); }
  static auto make_uploader(auto& device, std::size_t slots, std::size_t bytes, auto stream) {
    return device.make_uploader(slots, bytes, stream);
  }
};

}  // namespace lockstep::detail
