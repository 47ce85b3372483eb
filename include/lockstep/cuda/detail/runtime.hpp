// The CUDA runtime's errors as exceptions, and its handles as owners.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <memory>
#include <new>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The error in CUDA's words, and what to try.
[[nodiscard]] inline std::string explain(cudaError_t status) {
  const std::string words = text(cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return words + ". This program was not compiled for this GPU; build it with nvcc -arch=native on this machine.";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorAssert:
      return words + ". Any earlier kernel on this GPU may be the cause; compute-sanitizer can say which.";
    case cudaErrorMemoryAllocation:
    case cudaErrorDevicesUnavailable:
      return words + ". See with nvidia-smi whether another process holds this GPU.";
    default:
      return words + ".";
  }
}

/// @throws Error saying what `action` was, unless it succeeded.
inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // so that the user's own checks do not find it again
  throw Error{text(action, " failed: ", explain(status))};
}

/// Whether this process has a context on that GPU. Only the driver can tell, and lockstep does not link to it.
[[nodiscard]] inline bool has_context(int ordinal) noexcept {
  using GetState = int (*)(int device, unsigned* flags, int* is_active);
  static const auto get_state = [] {
    constexpr const char* name = "cuDevicePrimaryCtxGetState";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    static_cast<void>(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
#else
    static_cast<void>(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr));
#endif
    return reinterpret_cast<GetState>(function);
  }();
  unsigned flags = 0;
  int is_active = 0;
  return get_state != nullptr && get_state(ordinal, &flags, &is_active) == 0 && is_active != 0;
}

/// Makes a GPU current for a scope, and then the one before, if that is in use. A thread that has never chosen a GPU
/// reports GPU 0, and choosing that would make a context of some 500 MiB there.
class OnGpu {
 public:
  explicit OnGpu(int ordinal) : OnGpu{ordinal, std::nothrow} { check(status_, "cudaSetDevice"); }

  /// For a destructor.
  OnGpu(int ordinal, std::nothrow_t /*tag*/) noexcept : ordinal_{ordinal}, before_{ordinal} {
    status_ = cudaGetDevice(&before_);
    if (status_ == cudaSuccess && before_ != ordinal_) status_ = cudaSetDevice(ordinal_);
  }

  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() {
    if (before_ != ordinal_ && has_context(before_)) static_cast<void>(cudaSetDevice(before_));
  }

 private:
  int ordinal_;
  int before_;
  cudaError_t status_ = cudaSuccess;
};

template <auto Release>
struct ReleaseWith {
  void operator()(auto* handle) const noexcept { static_cast<void>(Release(handle)); }
};

using OwnedStream = std::unique_ptr<CUstream_st, ReleaseWith<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, ReleaseWith<cudaEventDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, ReleaseWith<cudaGraphDestroy>>;
using ExecutableGraph = std::unique_ptr<CUgraphExec_st, ReleaseWith<cudaGraphExecDestroy>>;
using GpuMemory = std::unique_ptr<std::byte, ReleaseWith<cudaFree>>;
using PinnedMemory = std::unique_ptr<std::byte, ReleaseWith<cudaFreeHost>>;

/// A stream that neither waits for the default stream nor queues behind the trainer's kernels.
[[nodiscard]] inline OwnedStream make_priority_stream() {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "creating a stream");
  return OwnedStream{stream};
}

[[nodiscard]] inline OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return OwnedEvent{event};
}

[[nodiscard]] inline GpuMemory make_gpu_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), text("allocating ", bytes, " bytes of GPU memory"));
  return GpuMemory{static_cast<std::byte*>(memory)};
}

/// Host memory that kernels can write to.
[[nodiscard]] inline PinnedMemory make_pinned_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), text("allocating ", bytes, " bytes of pinned memory"));
  return PinnedMemory{static_cast<std::byte*>(memory)};
}

inline void record(cudaEvent_t event, cudaStream_t stream) {
  check(cudaEventRecord(event, stream), "recording an event");
}

/// What is put on `stream` from now on runs after the latest recording of `event`.
inline void order_after(cudaStream_t stream, cudaEvent_t event) {
  check(cudaStreamWaitEvent(stream, event, 0), "making a stream wait");
}

inline void copy_on(cudaStream_t stream, const void* from, void* to, std::size_t bytes) {
  if (bytes != 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
}

/// A non-blocking communicator launches on a thread of its own, to which such a handle means another stream.
[[nodiscard]] inline bool is_per_thread(cudaStream_t stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (stream == nullptr) return true;
#endif
  return stream == cudaStreamPerThread;
}

/// Never waits for the GPU.
[[nodiscard]] inline bool has_happened(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status != cudaErrorNotReady) {
    check(status, "work on the GPU");
  } else if (cudaPeekAtLastError() == cudaErrorNotReady) {
    static_cast<void>(cudaGetLastError());
  }
  return status == cudaSuccess;
}

}  // namespace lockstep::detail
