// What a test can ask of the doubles of cudart and NCCL, beyond those libraries' own functions.
//
// The doubles start at the first call in a process, and read these variables then. Do not fork after that.
// A switch is on if it is set to anything but "" or "0".
//
//   CUDA_DOUBLE_GPUS=N              GPUs in the machine (4). CUDA_VISIBLE_DEVICES picks among them by index.
//   CUDA_DOUBLE_MEMORY_MB=N         Capacity of each (4096).
//   CUDA_DOUBLE_NO_DRIVER           Calls fail with cudaErrorInsufficientDriver.
//   CUDA_DOUBLE_MACHINE=NAME        Part of the GPUs' UUIDs, and NCCL's host unless NCCL_HOSTID is set.
//   CUDA_DOUBLE_SCHEDULE=late|SEED  Work runs as late as is legal (the default), or at random calls in random order.
//   CUDA_DOUBLE_UNASKED_MS=N        How long work that nobody waits for stays queued (100).
//   CUDA_DOUBLE_QUEUE_DEPTH=N       How much work a stream holds before a launch waits for room (1024).
//   CUDA_DOUBLE_PEER_ACCESS=absent  No GPU can reach another's memory.
//   CUDA_DOUBLE_PEER_ACCESS=broken  Access is advertised, but a kernel's peer loads give junk and its stores are lost.
//   CUDA_DOUBLE_NCCL_VERSION=N      What ncclGetVersion gives (that of the header).
//   CUDA_DOUBLE_REMOTE_ERROR        Waiting for a dead or aborted rank gives ncclRemoteError instead of silence.
//   CUDA_DOUBLE_INIT_HANGS          This process never joins a communicator, so no rank's init completes.
//   CUDA_DOUBLE_ABORT_HANGS         ncclCommAbort never returns, and does not release the stream.
//   CUDA_DOUBLE_DESTROY_HANGS       ncclCommDestroy never returns.
//   CUDA_DOUBLE_BLOCKED_FROM=N      Each communicator's Nth collective, counted from 1, never completes on any rank.
//   CUDA_DOUBLE_MISMATCH_HANGS      Mismatched collectives hang instead of ending the process.
//   CUDA_DOUBLE_MISMATCH_ENDS       Mismatched collectives or messages end, with garbage, instead of ending the
//   process.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace lockstep::doubles {

/// The exit status after a mistake that the real libraries would not report.
inline constexpr int kBrokenRuleStatus = 86;

/// Every byte of new memory: NaN in each floating-point type.
inline constexpr unsigned char kPoison = 0xff;

/// Every byte of a collective's output until it completes, and of a load from a broken peer.
inline constexpr unsigned char kGarbage = 0x7b;

/// For this process.
struct Counters {
  long live_allocations = 0;  ///< device and managed
  long live_host_allocations = 0;
  long live_streams = 0;
  long live_events = 0;
  long live_communicators = 0;
  long live_graphs = 0;    ///< and executable graphs
  long collectives = 0;    ///< of each local rank, without those of no elements
  long nccl_launches = 0;  ///< groups of those; a collective outside a group is one
  long aborts = 0;         ///< calls of ncclCommAbort
  long clean_destroys = 0;
  long stream_synchronizes = 0;
  long device_synchronizes = 0;
  long event_synchronizes = 0;
  long kernels = 0;
  long kernels_not_preloaded = 0;  ///< first launches on a device with no cudaFuncGetAttributes before them
  long wide_accesses = 0;          ///< loads and stores of 16 bytes or more through `GpuThread`, by finished kernels
  long narrow_accesses = 0;
};

[[nodiscard]] Counters counters();

/// The GPUs on which this process has a context. `cudaSetDevice` makes one, and so does any call that needs one.
[[nodiscard]] std::vector<int> contexts();

/// One collective or message, as NCCL was given it.
struct NcclCall {
  std::string name;  ///< Such as "ncclAllReduce".
  ncclDataType_t type;
  ncclRedOp_t op;
  std::size_t bytes;      ///< Of the whole buffer, with all ranks' parts.
  std::size_t alignment;  ///< The greatest power of two, up to 256, that divides both of its addresses.
  cudaStream_t stream;
};

/// The calls for the current device since the last time that this was asked. The first time starts the record.
[[nodiscard]] std::vector<NcclCall> take_nccl_calls();

/// Prints "cuda double: " and `rule` to stderr, and ends the process with `kBrokenRuleStatus`.
[[noreturn]] void broken_rule(const std::string& rule);

/// Queues `work` like a kernel, on a stream of the current device. It must not block, and neither it nor its
/// destructor may call CUDA.
[[nodiscard]] cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/// Queues a kernel that faults. Once it has run, its device drops all work and answers every call with `error`.
[[nodiscard]] cudaError_t enqueue_fault(cudaStream_t stream, cudaError_t error = cudaErrorIllegalAddress);

/// Inside queued work: where the host can touch these bytes until the work ends. They must be aligned, within one live
/// allocation, and within reach of the running device.
[[nodiscard]] void* translate_bytes(const void* pointer, std::size_t size, std::size_t alignment);

/// The same for `count` elements.
template <class T>
[[nodiscard]] T* translate(T* pointer, std::size_t count) {
  return static_cast<T*>(translate_bytes(pointer, count * sizeof(T), alignof(T)));
}

}  // namespace lockstep::doubles
