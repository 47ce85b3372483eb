// A GPU as a `Device`. This header holds no kernel, so any compiler can build a file that only uses a replica.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/uploader.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cuda/buffer.hpp>
#include <lockstep/cuda/detail/elements.hpp>
#include <lockstep/cuda/norm.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace lockstep {

class Cuda;

namespace detail {

class CudaDeviceSet;
class Engine;

[[nodiscard]] LOCKSTEP_DECL int count_cuda_devices();

/// <lockstep/cuda.hpp> defines `kind`, which brings in the kernels. It is a template so that a header can.
template <std::same_as<Cuda> D>
struct OwnDeviceSet<D> {
  static const DeviceKind kind;
};

template <class M>
concept DeviceFloats = OnDevice<M> && Reducible<DeviceElement<M>> && FloatElement<StandsFor<DeviceElement<M>>>;

template <class M>
concept WritableDeviceFloats = DeviceFloats<M> && !std::is_const_v<DeviceElement<M>>;

template <class M>
concept DeviceTensors = std::ranges::forward_range<M> && DeviceFloats<std::ranges::range_reference_t<M>>;

template <class M>
concept HostOrDevice = Contiguous<M> || OnDevice<M>;

template <class M>
inline constexpr ElementType kTypeIn = element_type_of<StandsFor<DeviceElement<M>>>();

/// Host or GPU memory with its element type erased. Elements that cannot be reduced count as their bytes.
struct RawMemory {
  void* data = nullptr;  ///< It is written only where the typed memory is not const.
  std::size_t count = 0;
  std::size_t element_bytes = 0;
  bool is_on_device = false;

  [[nodiscard]] std::size_t bytes() const noexcept { return count * element_bytes; }
};

template <class M>
[[nodiscard]] RawMemory raw_memory(const M& memory) {
  const auto* const data = std::ranges::data(memory);
  using T = std::remove_cvref_t<decltype(*data)>;
  return {const_cast<T*>(data), std::ranges::size(memory) * kUnitsPer<T>, sizeof(T) / kUnitsPer<T>, OnDevice<M>};
}

/// The arguments of `Cuda::pack` and `Cuda::unpack`, with their types erased.
struct Packing {
  bool unpacks = false;
  ElementType tensor_type{};
  ElementType flat_type{};
  RawMemory flat;
  double factor = 1;
};

using TensorVisitor = FunctionRef<void(const RawMemory&)>;

}  // namespace detail

/// A `CallGroup` that `replica.start` has enqueued. It is a plain value, good for as long as the strategy.
class PendingDeviceGroup {
 public:
  /// Makes what is put on `stream` from now on run after the group. The host does not wait.
  /// @throws what a collective throws, if the job has failed.
  LOCKSTEP_DECL void wait(cudaStream_t stream = nullptr) const;

 private:
  friend class Cuda;
  PendingDeviceGroup(const detail::Engine& engine, std::uint64_t ticket) : engine_{&engine}, ticket_{ticket} {}

  const detail::Engine* engine_;
  std::uint64_t ticket_;
};

/// A step that `Cuda::capture` has made into a CUDA graph. Its copies share that graph. They may be destroyed at any
/// time, and replayed for as long as the strategy and the memory that the step uses are there.
class DeviceGraph {
 public:
  /// Collective: enqueues the step on `stream`, and waits neither for the GPU nor for another host. The progress limit
  /// holds for the step as a whole. @throws what a collective throws.
  LOCKSTEP_DECL void replay(cudaStream_t stream = nullptr) const;

 private:
  friend class Cuda;
  DeviceGraph(detail::Engine& engine, std::shared_ptr<const std::uint64_t> number)
      : engine_{&engine}, number_{std::move(number)} {}

  detail::Engine* engine_;
  std::shared_ptr<const std::uint64_t> number_;  // its deleter destroys the graph
};

/// The model of `StreamDevice` for an NVIDIA GPU. Strategies make these; `replica.device()` gives a replica's own,
/// whose GPU is current on the replica's thread. A `Group` has another for the same GPU, whose collective members are
/// collective over that group.
///
/// Members that take a stream enqueue their work on it, or on the default stream, and are not collective unless they
/// say so. GPU memory is a `DeviceSpan` or a `DeviceBuffer`; "floats" are float, double and the 16-bit types.
/// They throw `ConfigError` for memory that is not where its type says, and for lengths that differ.
class Cuda {
 public:
  /// What `allocate<T>` returns.
  template <class T>
  using Buffer = DeviceBuffer<T>;
  /// A view of this device's memory.
  template <class T>
  using Span = DeviceSpan<T>;
  /// What collectives on GPU memory are ordered on.
  using Stream = cudaStream_t;

  /// A device belongs to its strategy, so `auto device = replica.device()` does not compile.
  Cuda(const Cuda&) = delete;
  Cuda& operator=(const Cuda&) = delete;
  ~Cuda() = default;

  /// How many GPUs this process sees, up to 64: 0 if there is none, or no driver.
  [[nodiscard]] static int available() { return detail::count_cuda_devices(); }

  /// The GPU's number, as `cudaSetDevice` takes it.
  [[nodiscard]] LOCKSTEP_DECL int ordinal() const noexcept;

  /// Whether collectives go through NCCL, and not through the peer-to-peer kernel. The same on all replicas.
  [[nodiscard]] LOCKSTEP_DECL bool uses_nccl() const noexcept;

  /// Collective: the native handles. Calls `calls(communicator, nccl_stream)` inside one NCCL group, and orders that
  /// on `stream` like any collective, with the same deadline and the same errors. `calls` makes its NCCL calls on
  /// `nccl_stream`, returns the first error or `ncclSuccess`, and neither waits nor uses the replica. Keep neither
  /// handle: a failure frees the communicator. Ranks in it are the replicas'. A replica that only sends
  /// can finish first, so follow such calls with a collective on GPU memory before a strategy ends outside `run`.
  /// @throws ConfigError unless `uses_nccl()`.
  LOCKSTEP_DECL void with_nccl(const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& calls,
                               cudaStream_t stream = nullptr);

  /// Collective: calls `step` once, and returns what it has put on `stream` as a graph, of which nothing has run. That
  /// may be kernels, collectives on GPU memory, buckets, a sharded update, and the device forms of clipping and loss
  /// scaling, and messages; also in any group whose replicas all take part in the capture. What `step` does on the host
  /// is not replayed. It first waits as `replica.synchronize` does.
  /// @throws ConfigError for the default stream, unless `uses_nccl()`, and if `step` allocates, waits for the GPU, or
  /// makes a call in another group or on a stream outside the graph; what `step` throws.
  [[nodiscard]] LOCKSTEP_DECL DeviceGraph capture(cudaStream_t stream, const std::function<void()>& step);

  /// Copies `from` to `to`. Either may be a contiguous range on the host; the call then waits for `stream` and throws
  /// if the job has failed, so what it has read can be trusted.
  /// @throws ConfigError if their lengths differ, or they overlap in part.
  template <detail::HostOrDevice From, detail::HostOrDevice To>
  void copy(const From& from, To&& to, cudaStream_t stream = nullptr) {
    using T = std::remove_pointer_t<decltype(std::ranges::data(to))>;
    static_assert(std::is_same_v<const T, const std::remove_pointer_t<decltype(std::ranges::data(from))>> &&
                      !std::is_const_v<T> && detail::Sendable<T>,
                  "lockstep: copy needs the same trivially copyable element type on both sides, and a target that is "
                  "not const; cast converts between float types");
    detail::require_matching_sides("copy", from, to);
    copy_raw(detail::raw_memory(from), detail::raw_memory(to), stream);
  }

  /// Multiplies each of the floats `values` by `factor`: in double for doubles, otherwise in float.
  template <detail::WritableDeviceFloats M>
  void scale(M&& values, double factor, cudaStream_t stream = nullptr) {
    pack(std::span{&values, 1}, values, factor, stream);
  }

  /// The same for a range of such tensors of one type. One launch does 96.
  template <detail::DeviceTensors Tensors>
    requires detail::WritableDeviceFloats<std::ranges::range_reference_t<Tensors>>
  void scale(Tensors&& tensors, double factor, cudaStream_t stream = nullptr) {
    scale_raw(detail::bytes_of_each(tensors), detail::kTypeIn<std::ranges::range_reference_t<Tensors>>, factor, stream);
  }

  /// Converts between float types, rounding to nearest. @throws ConfigError as `copy` does.
  template <detail::DeviceFloats From, detail::WritableDeviceFloats To>
  void cast(const From& from, To&& to, cudaStream_t stream = nullptr) {
    detail::require_matching_sides("cast", from, to);
    pack(std::span{&from, 1}, to, 1, stream);
  }

  /// Writes `tensors`, a range of GPU floats of one type, end to end into `flat`, times `factor` and cast to its type.
  /// One launch does 96 tensors.
  template <std::ranges::forward_range Tensors, detail::WritableDeviceFloats Flat>
    requires detail::DeviceFloats<std::ranges::range_reference_t<Tensors>>
  void pack(Tensors&& tensors, Flat&& flat, double factor = 1, cudaStream_t stream = nullptr) {
    convert(/*unpacks=*/false, tensors, flat, factor, stream);
  }

  /// The reverse of `pack`.
  template <detail::DeviceFloats Flat, std::ranges::forward_range Tensors>
    requires detail::WritableDeviceFloats<std::ranges::range_reference_t<Tensors>>
  void unpack(const Flat& flat, Tensors&& tensors, double factor = 1, cudaStream_t stream = nullptr) {
    convert(/*unpacks=*/true, tensors, flat, factor, stream);
  }

  /// Reads the floats `values` once, and waits for the result as `copy` does. Up to eight squares are added in fp32,
  /// and those sums in double, in an order that is the same on every GPU.
  template <detail::DeviceFloats M>
  [[nodiscard]] Norm norm(const M& values, cudaStream_t stream = nullptr) {
    return norm(std::span{&values, 1}, stream);
  }

  /// The same for a range of such tensors of one type, with one wait for all.
  template <detail::DeviceTensors Tensors>
  [[nodiscard]] Norm norm(const Tensors& tensors, cudaStream_t stream = nullptr) {
    return norm_raw(detail::bytes_of_each(tensors), detail::kTypeIn<std::ranges::range_reference_t<Tensors>>, stream);
  }

  /// `norm(values, stream).squared`.
  template <class M>
    requires detail::DeviceFloats<M> || detail::DeviceTensors<M>
  [[nodiscard]] double squared_norm(const M& values, cudaStream_t stream = nullptr) {
    return norm(values, stream).squared;
  }

  /// Sets all bytes of `values` to 0.
  template <detail::OnDevice M>
    requires(!std::is_const_v<detail::DeviceElement<M>>)
  void zero(M&& values, cudaStream_t stream = nullptr) {
    zero_raw(detail::raw_memory(values), stream);
  }

  /// As `Cpu::add`, with the same bits.
  template <detail::OneOf<float, double> T>
  void add(std::span<std::type_identity_t<T>* const> terms, DeviceSpan<T> total, cudaStream_t stream = nullptr) {
    const auto term = [terms](std::size_t index) -> void* { return terms[index]; };
    add_raw(terms.size(), term, detail::raw_memory(total), detail::element_type_of<T>(), stream);
  }

  /// Collective: behind a replica's collectives on GPU memory. `request` runs after all that `stream` holds, and what
  /// is put on `stream` later runs after it.
  LOCKSTEP_DECL void enqueue(const Request& request, cudaStream_t stream);

  /// Behind the device forms of clipping and loss scaling. It is ordered on `stream` in the same way.
  LOCKSTEP_DECL void enqueue(const detail::NormRequest& request, cudaStream_t stream);

  /// Behind messages and `all_to_all`. It is ordered on `stream` in the same way.
  LOCKSTEP_DECL void enqueue(const CallGroup& group, cudaStream_t stream);

  /// Behind `replica.start`.
  [[nodiscard]] LOCKSTEP_DECL PendingDeviceGroup start(const CallGroup& group, cudaStream_t stream);

  /// Behind `replica.synchronize`.
  LOCKSTEP_DECL void synchronize(cudaStream_t stream);

  /// Asked before the host reads what a user gave as host memory. @throws ConfigError if `data` is in GPU memory.
  LOCKSTEP_DECL void require_host_memory(const void* data) const;

  /// Behind `prefetch_to_device`: `slots` of `bytes` each, for a trainer that works on `stream`.
  [[nodiscard]] LOCKSTEP_DECL std::unique_ptr<Uploader> make_uploader(std::size_t slots, std::size_t bytes,
                                                                      cudaStream_t stream);

  /// @name As in `Cpu`. Collectives on host memory take the CPU's path.
  /// @{
  void execute(detail::Endpoint auto& host, const Request& request) const {
    require_host_memory(request.count == 0 ? nullptr : request.data);
    host.execute(request);
  }
  template <class Reduced>
  void execute_as(detail::Endpoint auto& host, const Request& request) const {
    require_host_memory(request.count == 0 ? nullptr : request.data);
    detail::execute_as<Reduced>(host, request);
  }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(detail::Endpoint auto& /*host*/, std::size_t bytes) {
    return allocate_raw(bytes);
  }
  /// @}

 private:
  friend class detail::CudaDeviceSet;

  Cuda() = default;

  template <class Tensors, class Flat>
  void convert(bool unpacks, Tensors& tensors, const Flat& flat, double factor, cudaStream_t stream) {
    const auto for_each_tensor = [&tensors](detail::TensorVisitor visit) {
      for (auto&& tensor : tensors) visit(detail::raw_memory(tensor));
    };
    convert_raw({unpacks, detail::kTypeIn<std::ranges::range_reference_t<Tensors>>, detail::kTypeIn<Flat>,
                 detail::raw_memory(flat), factor},
                for_each_tensor, stream);
  }

  LOCKSTEP_DECL void copy_raw(const detail::RawMemory& from, const detail::RawMemory& to, cudaStream_t stream);
  LOCKSTEP_DECL void convert_raw(const detail::Packing& packing,
                                 detail::FunctionRef<void(detail::TensorVisitor)> for_each_tensor, cudaStream_t stream);
  LOCKSTEP_DECL void scale_raw(detail::ByteTensors tensors, ElementType type, double factor, cudaStream_t stream);
  [[nodiscard]] LOCKSTEP_DECL Norm norm_raw(detail::ByteTensors tensors, ElementType type, cudaStream_t stream);
  LOCKSTEP_DECL void zero_raw(const detail::RawMemory& values, cudaStream_t stream);
  LOCKSTEP_DECL void add_raw(std::size_t terms, detail::FunctionRef<void*(std::size_t)> term,
                             const detail::RawMemory& total, ElementType type, cudaStream_t stream);
  [[nodiscard]] LOCKSTEP_DECL std::shared_ptr<std::byte> allocate_raw(std::size_t bytes);

  /// @throws ConfigError unless `memory` is where its type said.
  LOCKSTEP_DECL void require_placed(const detail::RawMemory& memory) const;
  LOCKSTEP_DECL void require_placed(detail::ByteTensors tensors, ElementType type) const;

  detail::Engine* engine_ = nullptr;  // the device set owns it
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cuda/impl/device.ipp>
#endif
