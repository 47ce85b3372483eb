// The typed collectives on GPU memory, written once above a device's queue. They need no CUDA header.
#pragma once

#include <cstddef>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <type_traits>
#include <utility>

namespace lockstep {
namespace detail {

template <class R>
concept HasStreams = requires { typename R::device_type::Stream; };

template <class R>
struct StreamChoice {
  struct type {};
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
  static auto make_uploader(auto& device, std::size_t slots, std::size_t bytes, auto stream) {
    return device.make_uploader(slots, bytes, stream);
  }
};

}  // namespace detail

/// The part of `ReplicaInterface` that takes GPU memory: a `DeviceSpan`, or what `allocate` returns on `Cuda`. Each
/// call means what its host form means, with these differences:
/// - It returns once it is enqueued. It runs after all that `stream` holds, and what is put on `stream` later runs
///   after it. Keep the memory alive until then. `stream` is one of the replica's GPU; left out, the default stream.
/// - All replicas get the same bits, but NCCL chooses the order of a sum and rounds 16-bit floats at each addition.
/// - If the job fails, enqueued calls end with garbage in their buffers. Use `synchronize` before you trust a result.
/// - Host memory, another GPU's memory or stream, and a stream that is being captured throw `ConfigError` before
///   anything is sent.
template <class Derived>
class DeviceCollectives {
 public:
  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void all_reduce(M&& values, Op op = sum, detail::StreamOf<R> stream = {}) {
    if constexpr (check_reducible<M>()) enqueue(device_span(values), Collective::all_reduce, op, 0, stream);
  }

  /// The sum.
  template <detail::OnDevice M, class R = Derived>
  void all_reduce(M&& values, detail::StreamOf<R> stream) {
    all_reduce(std::forward<M>(values), sum, stream);
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void reduce(M&& values, Op op = sum, int root = 0, detail::StreamOf<R> stream = {}) {
    if constexpr (check_reducible<M>()) enqueue(device_span(values), Collective::reduce, op, root, stream);
  }

  /// As on host memory, and returns a `DeviceSpan`.
  template <detail::OnDevice M, class R = Derived>
  auto reduce_scatter(M&& values, Op op = sum, detail::StreamOf<R> stream = {}) {
    if constexpr (check_reducible<M>()) {
      enqueue(device_span(values), Collective::reduce_scatter, op, 0, stream);
      const Shard mine = replica().shard_of(values.size());
      return device_span(values).subspan(mine.offset, mine.count);
    }
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void broadcast(M&& values, int root = 0, detail::StreamOf<R> stream = {}) {
    if constexpr (check_sendable<M>()) enqueue(device_span(values), Collective::broadcast, sum, root, stream);
  }

  /// As on host memory.
  template <detail::OnDevice M, class R = Derived>
  void all_gather_in_place(M&& values, detail::StreamOf<R> stream = {}) {
    if constexpr (check_sendable<M>()) {
      const auto bounds = detail::object_bounds<detail::DeviceElement<M>>(values.size(), replica().size());
      enqueue(device_span(values), Collective::all_gather, sum, 0, stream, bounds);
    }
  }

  /// As on host memory, and returns a buffer from `allocate`. Allocating waits for the GPU, so in a training loop
  /// prefer `all_gather_in_place`.
  template <detail::OnDevice M, class R = Derived>
  [[nodiscard]] auto all_gather(const M& values, detail::StreamOf<R> stream = {}) {
    using T = typename M::value_type;
    if constexpr (detail::check_streams<R>() && detail::check_sendable<T>()) {
      constexpr std::size_t units = detail::kUnitsPer<T>;
      R& self = replica();
      const auto bounds = detail::gather_bounds(values.size() * units, self.rank(), self.size(),
                                                [&](const Request& sizes) { detail::execute_as<void>(self, sizes); });
      const std::size_t count = detail::divide_up(bounds.back(), units);  // the replicas' types may differ
      typename R::device_type::template Buffer<T> all{self.allocate_bytes(count * sizeof(T)), count};
      const std::size_t offset = bounds[static_cast<std::size_t>(self.rank())] / units;
      self.device().copy(values, device_span(all).subspan(offset, values.size()), stream);
      enqueue(device_span(all), Collective::all_gather, sum, 0, stream, bounds);
      return all;
    }
  }

  /// Starts the calls of `group` after all that `stream` holds, and lets `stream` go on beside them. Call `wait` on the
  /// result before anything else touches their memory. Groups and single calls run in the order they were made in.
  ///
  /// On a device without streams, the group is on host memory, and a background thread carries it out; the result is a
  /// `PendingHostGroup`. Any other collective first waits for the groups before it.
  template <class R = Derived>
  [[nodiscard("call wait() on the result before using the memory")]] auto start(
      const CallGroup& group, [[maybe_unused]] detail::StreamOf<R> stream = {}) {
    if constexpr (detail::HasStreams<R>) {
      return detail::DeviceAccess::start(replica().device(), group, stream);
    } else {
      R& self = replica();
      if (group.has_device_memory())
        throw ConfigError{"this group holds GPU memory, but the replica's device is not a GPU"};
      for (const Request& call : group.requests()) detail::require_root(call.root, self.size());
      return PendingHostGroup{detail::background_of(self),
                              [group, execute = detail::executor_of<detail::AnyElement>(self)] {
                                detail::run_group(group.requests(), execute);
                              }};
    }
  }

  /// Waits until `stream` has done all that it holds. Unlike `cudaStreamSynchronize`, it throws if the job has failed,
  /// so results can be trusted once it returns. It is not collective, and on `Cpu` it does nothing.
  /// @throws what a collective throws; Timeout if the stream stands still past the progress limit; Error if a kernel
  /// on this GPU has failed.
  template <class R = Derived>
  void synchronize([[maybe_unused]] detail::StreamOf<R> stream = {}) {
    if constexpr (detail::HasStreams<R>) detail::DeviceAccess::synchronize(replica().device(), stream);
  }

 private:
  [[nodiscard]] Derived& replica() { return static_cast<Derived&>(*this); }

  template <class M>
  static consteval bool check_reducible() {
    return detail::check_streams<Derived>() && detail::check_device_in_place<M>() &&
           detail::check_element<detail::DeviceElement<M>>();
  }

  template <class M>
  static consteval bool check_sendable() {
    return detail::check_streams<Derived>() && detail::check_device_in_place<M>() &&
           detail::check_sendable<detail::DeviceElement<M>>();
  }

  template <class T, class Stream>
  void enqueue(DeviceSpan<T> values, Collective kind, Op op, int root, Stream stream,
               std::span<const std::size_t> bounds = {}) {
    Request request = detail::request_on(values, kind, op, root);
    request.bounds = bounds;
    detail::DeviceAccess::enqueue(replica().device(), request, stream);
  }
};

}  // namespace lockstep
