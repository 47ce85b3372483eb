// A GPU as a `Device`. This header holds no kernel, so any compiler can build a file that only uses a replica.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <functional>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cuda/buffer.hpp>
#include <lockstep/cuda/converter.hpp>
#include <lockstep/cuda/elements.hpp>
#include <lockstep/cuda/engine.hpp>
#include <lockstep/cuda/inventory.hpp>
#include <lockstep/cuda/norm.hpp>
#include <lockstep/cuda/pointers.hpp>
#include <lockstep/cuda/runtime.hpp>
#include <lockstep/cuda/upload_ring.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace lockstep {

class Cuda;

namespace detail {

class GpuFleet;

template <>
struct OwnFleet<Cuda> {
  using type = GpuFleet;  ///< It is defined by `<lockstep/cuda.hpp>`.
};

template <class M>
concept DeviceFloats = OnDevice<M> && Reducible<DeviceElement<M>> && FloatElement<StandsFor<DeviceElement<M>>>;

template <class M>
concept WritableDeviceFloats = DeviceFloats<M> && !std::is_const_v<DeviceElement<M>>;

template <class M>
concept HostOrDevice = Contiguous<M> || OnDevice<M>;

template <class M>
inline constexpr ElementType kTypeIn = element_type_of<StandsFor<DeviceElement<M>>>();

}  // namespace detail

/// A group of collectives that `replica.start` has enqueued. It is a plain value, good for as long as the strategy.
class PendingDeviceGroup {
 public:
  /// Makes what is put on `stream` from now on run after the group. The host does not wait.
  /// @throws what a collective throws, if the job has failed.
  void wait(cudaStream_t stream = nullptr) const {
    const detail::OnGpu current{engine_->ordinal()};
    engine_->order(stream, ticket_);
  }

 private:
  friend class Cuda;
  PendingDeviceGroup(const detail::Engine& engine, detail::InFlight::Ticket ticket)
      : engine_{&engine}, ticket_{ticket} {}

  const detail::Engine* engine_;
  detail::InFlight::Ticket ticket_;
};

/// The model of `Device` for an NVIDIA GPU. Strategies make these; `replica.device()` gives a replica's own, whose GPU
/// is current on the replica's thread.
///
/// Members that take a stream enqueue their work on it, or on the default stream, and are not collective unless they
/// say so. GPU memory is a `DeviceSpan` or a `DeviceBuffer`; "floats" are float, double and the 16-bit types.
/// They throw `ConfigError` for memory that is not where its type says, and for lengths that differ.
class Cuda {
 public:
  /// What `allocate<T>` returns.
  template <class T>
  using Buffer = DeviceBuffer<T>;
  /// What collectives on GPU memory are ordered on.
  using Stream = cudaStream_t;

  /// A device belongs to its strategy, so `auto device = replica.device()` does not compile.
  Cuda(const Cuda&) = delete;
  Cuda& operator=(const Cuda&) = delete;
  ~Cuda() = default;

  /// How many GPUs this process sees, up to 64: 0 if there is none, or no driver.
  [[nodiscard]] static int available() { return detail::take_inventory().gpus; }

  /// The GPU's number, as `cudaSetDevice` takes it.
  [[nodiscard]] int ordinal() const noexcept { return engine_->ordinal(); }

  /// Whether collectives go through NCCL, and not through the peer-to-peer kernel. The same on all replicas.
  [[nodiscard]] bool uses_nccl() const noexcept { return !engine_->uses_peer_kernel(); }

  /// Collective: the native handles. Calls `calls(communicator, nccl_stream)` inside one NCCL group, and orders that
  /// on `stream` like any collective, with the same deadline and the same errors. `calls` makes its NCCL calls on
  /// `nccl_stream`, returns the first error or `ncclSuccess`, and neither waits nor uses the replica. Keep neither
  /// handle: a failure frees the communicator. Ranks in it are the replicas'. A replica that only sends
  /// can finish first, so follow such calls with a collective on GPU memory before a strategy ends outside `run`.
  /// @throws ConfigError unless `uses_nccl()`.
  void with_nccl(const std::function<ncclResult_t(ncclComm_t, cudaStream_t)>& calls, cudaStream_t stream = nullptr) {
    const detail::OnGpu current = enter_job();
    engine_->order(stream, engine_->start(calls, stream));
  }

  /// Copies `from` to `to`, which must not overlap it. Either may be a contiguous range on the host; the call then
  /// waits as `replica.synchronize` does, so what it has read can be trusted.
  template <detail::HostOrDevice From, detail::HostOrDevice To>
  void copy(const From& from, To&& to, cudaStream_t stream = nullptr) {
    using T = std::remove_pointer_t<decltype(std::ranges::data(to))>;
    static_assert(std::is_same_v<const T, const std::remove_pointer_t<decltype(std::ranges::data(from))>> &&
                      !std::is_const_v<T> && detail::Sendable<T>,
                  "lockstep: copy needs the same trivially copyable element type on both sides, and a target that is "
                  "not const; cast converts between float types");
    const std::size_t count = std::ranges::size(from);
    detail::require_same_length("copy", count, std::ranges::size(to));
    const detail::OnGpu current{ordinal()};
    require_placed(from);
    require_placed(to);
    if (count == 0) return;
    constexpr bool touches_host = !detail::OnDevice<From> || !detail::OnDevice<To>;
    if (touches_host) engine_->synchronize(stream);  // the driver would wait for it anyway, with no deadline
    detail::check(
        cudaMemcpyAsync(std::ranges::data(to), std::ranges::data(from), count * sizeof(T), cudaMemcpyDefault, stream),
        "copying");
    if (touches_host) engine_->synchronize(stream);
  }

  /// Multiplies each of the floats `values` by `factor`: in double for doubles, otherwise in float.
  template <detail::WritableDeviceFloats M>
  void scale(M&& values, double factor, cudaStream_t stream = nullptr) {
    pack(std::span{&values, 1}, values, factor, stream);
  }

  /// Converts between float types, rounding to nearest. `to` must not overlap `from`.
  template <detail::DeviceFloats From, detail::WritableDeviceFloats To>
  void cast(const From& from, To&& to, cudaStream_t stream = nullptr) {
    detail::require_same_length("cast", from.size(), to.size());
    pack(std::span{&from, 1}, to, 1, stream);
  }

  /// Writes `tensors`, a range of GPU floats of one type, end to end into `flat`, times `factor` and cast to its type.
  /// One launch does 96 tensors.
  template <std::ranges::forward_range Tensors, detail::WritableDeviceFloats Flat>
    requires detail::DeviceFloats<std::ranges::range_reference_t<Tensors>>
  void pack(Tensors&& tensors, Flat&& flat, double factor = 1, cudaStream_t stream = nullptr) {
    const detail::OnGpu current{ordinal()};
    require_flattened("pack", tensors, flat);
    detail::Converter converter{engine_->kernels(), detail::kTypeIn<std::ranges::range_reference_t<Tensors>>,
                                detail::kTypeIn<Flat>, factor, stream};
    auto* place = flat.data();
    for (auto&& tensor : tensors)
      converter.add(tensor.data(), std::exchange(place, place + tensor.size()), tensor.size());
    converter.flush();
  }

  /// The reverse of `pack`.
  template <detail::DeviceFloats Flat, std::ranges::forward_range Tensors>
    requires detail::WritableDeviceFloats<std::ranges::range_reference_t<Tensors>>
  void unpack(const Flat& flat, Tensors&& tensors, double factor = 1, cudaStream_t stream = nullptr) {
    const detail::OnGpu current{ordinal()};
    require_flattened("unpack", tensors, flat);
    detail::Converter converter{engine_->kernels(), detail::kTypeIn<Flat>,
                                detail::kTypeIn<std::ranges::range_reference_t<Tensors>>, factor, stream};
    const auto* place = flat.data();
    for (auto&& tensor : tensors)
      converter.add(std::exchange(place, place + tensor.size()), tensor.data(), tensor.size());
    converter.flush();
  }

  /// Reads the floats `values` once, and waits for the result as `replica.synchronize` does. Up to eight squares are
  /// added in fp32, and those sums in double, in an order that is the same on every GPU.
  template <detail::DeviceFloats M>
  [[nodiscard]] Norm norm(const M& values, cudaStream_t stream = nullptr) {
    const detail::OnGpu current{ordinal()};
    require_placed(values);
    engine_->mark(stream);
    norm_->enqueue(engine_->kernels(), detail::kTypeIn<M>, values.data(), values.size(), stream);
    engine_->synchronize(stream);
    return norm_->result();
  }

  /// `norm(values, stream).squared`.
  template <detail::DeviceFloats M>
  [[nodiscard]] double squared_norm(const M& values, cudaStream_t stream = nullptr) {
    return norm(values, stream).squared;
  }

  /// @name As in `Cpu`. Collectives on host memory take the CPU's path.
  /// @{
  static void execute(detail::Endpoint auto& host, const Request& request) {
    require_host_memory(request.count == 0 ? nullptr : request.data);
    host.execute(request);
  }
  template <class Reduced>
  static void execute_as(detail::Endpoint auto& host, const Request& request) {
    require_host_memory(request.count == 0 ? nullptr : request.data);
    detail::execute_as<Reduced>(host, request);
  }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(detail::Endpoint auto& /*host*/, std::size_t bytes) {
    const detail::OnGpu current = enter_job();
    return engine_->allocate(bytes);
  }
  /// @}

 private:
  friend class detail::GpuFleet;
  friend struct detail::DeviceAccess;

  Cuda() = default;

  static void require_host_memory(const void* data) { detail::require_host_memory(data); }

  /// Makes the GPU current. The job's failure comes first, since CUDA itself fails obscurely in a forked child.
  [[nodiscard]] detail::OnGpu enter_job() const {
    engine_->seat().raise_if_failed();
    return detail::OnGpu{ordinal()};
  }

  [[nodiscard]] PendingDeviceGroup start(const CallGroup& group, cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    return {*engine_, engine_->start(detail::GroupAccess::requests(group), stream)};
  }

  void enqueue(const Request& request, cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    engine_->order(stream, engine_->start(std::span{&request, 1}, stream));
  }

  void synchronize(cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    engine_->synchronize(stream);
  }

  template <class T>
  void zero(DeviceSpan<T> values, cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    require_placed(values);
    if (!values.empty())
      detail::check(cudaMemsetAsync(values.data(), 0, values.size() * sizeof(T), stream), "clearing memory");
  }

  /// Adds up to `Reduction::kMostBuffers` terms from first to last, as the CPU does. `total` may be one of them.
  template <class T>
  void add(std::span<T* const> terms, DeviceSpan<T> total, cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    if (total.empty()) return;
    detail::Reduction work{.outputs = {total.data()}, .output_count = 1, .count = total.size()};
    for (const T* const term : terms) work.inputs[work.input_count++] = term;
    engine_->kernels().reduce(detail::element_type_of<T>(), work, stream);
  }

  [[nodiscard]] std::unique_ptr<detail::Uploader> make_uploader(std::size_t slots, std::size_t bytes,
                                                                cudaStream_t stream) {
    const detail::OnGpu current = enter_job();
    return std::make_unique<detail::UploadRing>(*engine_, slots, bytes, stream);
  }

  template <class M>
  void require_placed(const M& memory) const {
    if constexpr (detail::OnDevice<M>) {
      using T = typename M::value_type;
      detail::require_gpu_memory(memory.data(), memory.size() * detail::kUnitsPer<T>, sizeof(T) / detail::kUnitsPer<T>,
                                 ordinal());
    } else if (!std::ranges::empty(memory)) {
      require_host_memory(std::ranges::data(memory));
    }
  }

  void require_flattened(std::string_view call, auto& tensors, const auto& flat) const {
    std::size_t total = 0;
    for (auto&& tensor : tensors) {
      require_placed(tensor);
      total += tensor.size();
    }
    require_placed(flat);
    if (total == flat.size()) return;
    throw ConfigError{
        detail::text(call, " was given tensors of ", total, " elements in all, and a flat buffer of ", flat.size())};
  }

  std::unique_ptr<detail::Engine> engine_;
  std::unique_ptr<detail::NormScratch> norm_;
};

}  // namespace lockstep
