// Devices with memory and streams of their own. It needs no CUDA header.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/float16.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/uploader.hpp>
#include <memory>
#include <span>

namespace lockstep {

/// The stream of a device whose memory is the host's, where all work is complete when a call returns.
struct NoStream {};

namespace detail {

/// The one test of where a device's memory is. A device that names no `Span` has host memory.
template <class D>
concept HasOwnMemory = std::same_as<typename D::template Span<float>, DeviceSpan<float>>;

template <class D>
concept ComputesOnStreams =
    requires(D& device, typename D::Stream stream, DeviceSpan<float> floats, DeviceSpan<bf16> halves,
             std::span<float> host, std::span<const DeviceSpan<float>> tensors, std::span<float* const> terms) {
      device.copy(floats, host, stream);
      device.copy(host, floats, stream);
      device.copy(floats, floats, stream);
      device.scale(floats, 0.5, stream);
      device.scale(tensors, 0.5, stream);
      device.zero(floats, stream);
      device.add(terms, floats, stream);
      device.pack(tensors, halves, 1.0, stream);
      device.unpack(halves, tensors, 1.0, stream);
      { device.squared_norm(floats, stream) } -> std::convertible_to<double>;
      { device.squared_norm(tensors, stream) } -> std::convertible_to<double>;
    };

template <class D>
concept RunsCollectivesOnStreams = requires(D& device, typename D::Stream stream, const Request& request,
                                            const CallGroup& group, const NormRequest& norm) {
  device.enqueue(request, stream);
  device.enqueue(norm, stream);
  device.enqueue(group, stream);
  device.start(group, stream).wait(stream);
  device.synchronize(stream);
};

template <class D>
concept MeetsHostMemory = requires(D& device, typename D::Stream stream, const void* data, std::size_t size) {
  device.require_host_memory(data);
  { device.make_uploader(size, size, stream) } -> std::same_as<std::unique_ptr<Uploader>>;
};

}  // namespace detail

/// What a `Device` with memory of its own has besides. `Cuda` is the model to read; it documents each member.
/// - `Span<T>`, which is `DeviceSpan<T>`, and `Stream`, a handle that can be copied and whose `{}` is the default one;
/// - `copy`, `scale`, `zero`, `add`, `pack`, `unpack` and `squared_norm`, each with a stream as its last argument;
/// - `enqueue`, `start` and `synchronize`, behind the collectives and messages that take a stream;
/// - `require_host_memory` and `make_uploader`.
template <class D>
concept StreamDevice = detail::HasOwnMemory<D> && detail::ComputesOnStreams<D> && detail::RunsCollectivesOnStreams<D> &&
                       detail::MeetsHostMemory<D>;

namespace detail {

template <class R>
concept HasStreams = HasOwnMemory<typename R::device_type>;

template <class D>
struct StreamChoice {
  using type = NoStream;
};

template <HasOwnMemory D>
struct StreamChoice<D> {
  static_assert(StreamDevice<D>, "lockstep: a device whose Span is a DeviceSpan must be a lockstep::StreamDevice");
  using type = typename D::Stream;
};

template <class R>
consteval bool check_streams() {
  static_assert(HasStreams<R>,
                "lockstep: this is GPU memory, but the replica's device is not a GPU; use a strategy on "
                "lockstep::Cuda, or pass host memory");
  return HasStreams<R>;
}

}  // namespace detail

/// The stream type of a replica: `cudaStream_t` on `Cuda`, and `NoStream` on a device with host memory.
template <class R>
using StreamOf = typename detail::StreamChoice<typename R::device_type>::type;

}  // namespace lockstep
