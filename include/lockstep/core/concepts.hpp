// The three concepts. Each is a list of small named parts, so that a compiler says which part a type lacks.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/core/float16.hpp>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/core/request.hpp>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

template <class R>
concept HasRankAndSize = requires(const R& replica) {
  { replica.rank() } -> std::same_as<int>;
  { replica.size() } -> std::same_as<int>;
  { replica.local_rank() } -> std::same_as<int>;
  { replica.local_size() } -> std::same_as<int>;
};

template <class R>
concept ExecutesRequests = requires(R& replica, const Request& request) { replica.execute(request); };

template <class R>
concept AllocatesBytes = requires(R& replica, std::size_t bytes) {
  { replica.allocate_bytes(bytes) } -> std::same_as<std::shared_ptr<std::byte>>;
};

/// The primitives alone. A strategy gives each device one of these, which runs collectives on host memory.
template <class R>
concept Endpoint = HasRankAndSize<R> && ExecutesRequests<R> && AllocatesBytes<R>;

/// Stands for any `Endpoint` where a concept needs an example.
struct SomeEndpoint {
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] int local_rank() const;
  [[nodiscard]] int local_size() const;
  void execute(const Request& request);
  std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes);
};

/// Has a `kind`, a `DeviceKind`, where a worker's devices must be set up together.
template <class D>
struct OwnDeviceSet {};

template <class D>
concept BringsItsOwnDeviceSet = requires { OwnDeviceSet<D>::kind; };

template <class D>
concept IsMadeFromItsLocalRank = std::constructible_from<D, int> && requires(int count) {
  { D::describe(count) } -> std::convertible_to<std::string>;
};

template <class D>
concept CanBeFoundAndNamed = (IsMadeFromItsLocalRank<D> || BringsItsOwnDeviceSet<D>) && requires {
  { D::available() } -> std::same_as<int>;
};

template <class D>
concept SuppliesMemory = requires(D& device, SomeEndpoint& host, std::size_t count) {
  { device.allocate_bytes(host, count) } -> std::same_as<std::shared_ptr<std::byte>>;
  typename D::template Buffer<float>;
  requires std::constructible_from<typename D::template Buffer<float>, std::shared_ptr<std::byte>, std::size_t>;
};

template <class D>
concept RunsCollectives =
    requires(D& device, SomeEndpoint& host, const Request& request) { device.execute(host, request); };

template <class D>
concept CopiesScalesCastsAndNorms =
    requires(D& device, typename D::template Buffer<float>& floats, typename D::template Buffer<bf16>& halves) {
      device.copy(floats, floats);
      device.scale(floats, 0.5);
      device.cast(floats, halves);
      { device.squared_norm(floats) } -> std::convertible_to<double>;
    };

}  // namespace detail

/// Where a replica's tensors live. `Cpu` is the model to read; it documents each member.
///
/// `Span`, `Stream`, `zero`, `add`, `pack` and `unpack` may be left out: such a device has host memory, and helpers
/// use those of `Cpu`. A device with memory of its own is a `StreamDevice` too.
template <class D>
concept Device = detail::CanBeFoundAndNamed<D> && detail::SuppliesMemory<D> && detail::RunsCollectives<D> &&
                 detail::CopiesScalesCastsAndNorms<D>;

namespace detail {

template <class R>
concept DerivesFromReplicaInterface = std::derived_from<R, ReplicaInterface<R>>;

template <class R>
concept HasADevice = requires(R& replica) {
  typename R::device_type;
  { replica.device() } -> std::same_as<typename R::device_type&>;
} && Device<typename R::device_type>;

}  // namespace detail

/// One copy of the model on one device, driven by one thread. A model derives from `ReplicaInterface<itself>`, which
/// gives it the collectives, and has:
/// - `rank()` and `size()`, its place among all replicas; `local_rank()` and `local_size()`, among its worker's;
/// - `device_type` and `device()`;
/// - `execute(request)`, which carries out one collective;
/// - `allocate_bytes(bytes)`, which is collective and returns zeroed device memory aligned to 64 bytes;
/// - if it likes, `context()`, `host_rank()` and `host_size()`, in place of those of `ReplicaInterface`.
template <class R>
concept Replica = detail::DerivesFromReplicaInterface<R> && detail::HasRankAndSize<R> && detail::HasADevice<R> &&
                  detail::ExecutesRequests<R> && detail::AllocatesBytes<R>;

namespace detail {

template <class S>
concept NamesItsReplicaType = Replica<typename S::replica_type>;

template <class S>
concept RunsAFunctionOnItsReplicas = requires(S& strategy, int (&function)(typename S::replica_type&)) {
  { strategy.run(function) } -> std::same_as<std::vector<int>>;
};

}  // namespace detail

/// Owns a worker's replicas. A model has:
/// - `replica_type`;
/// - `run(f)`, which calls `f(replica)` once for each local replica, all at the same time, and returns the results in
///   a `std::vector` in rank order, or nothing if `f` returns nothing. The vector is empty in a process that held no
///   replica, such as a `ps` task.
///
/// Those whose replicas never change also have `replica()`, the worker's only one, for a loop that needs no lambda.
template <class S>
concept Strategy = detail::NamesItsReplicaType<S> && detail::RunsAFunctionOnItsReplicas<S>;

}  // namespace lockstep
