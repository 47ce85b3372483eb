// Checks that memory and streams are where a call takes them to be. NCCL and kernels would only crash.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <string>

namespace lockstep::detail {

[[nodiscard]] inline cudaPointerAttributes attributes_of(const void* address) {
  cudaPointerAttributes attributes{};
  const cudaError_t status = cudaPointerGetAttributes(&attributes, address);
  if (status == cudaErrorInvalidValue) {  // some drivers say this of an address that they do not know
    static_cast<void>(cudaGetLastError());
    return {};
  }
  check(status, "cudaPointerGetAttributes");
  return attributes;
}

/// @throws ConfigError if the host cannot read `address`.
inline void require_host_memory(const void* address) {
  if (address == nullptr || attributes_of(address).type != cudaMemoryTypeDevice) return;
  throw ConfigError{
      "a range was passed as host memory, but it points into GPU memory; pass lockstep::device_span(pointer, count), "
      "or the allocated buffer itself"};
}

/// @throws ConfigError unless `count` elements at `data` are managed memory or that of GPU `ordinal`. The runtime
/// cannot tell where an allocation ends, so a count that reaches into the next one passes.
inline void require_gpu_memory(const void* data, std::size_t count, std::size_t element, int ordinal) {
  if (count == 0) return;
  const auto refuse = [count](const std::string& why) {
    throw ConfigError{text("a device_span of ", counted(count, "element"), " ", why)};
  };
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (data == nullptr) refuse("has a null pointer");
  if (count > static_cast<std::size_t>(std::numeric_limits<std::ptrdiff_t>::max()) / 2 / element) {
    refuse("is too long; is the count negative?");
  }
  const cudaPointerAttributes first = attributes_of(data);
  if (first.type != cudaMemoryTypeDevice && first.type != cudaMemoryTypeManaged) {
    refuse("points to host memory, or to memory that was freed; pass host memory as a std::span or a container");
  }
  if (first.type == cudaMemoryTypeDevice && first.device != ordinal) {
    refuse(
        text("points into GPU ", first.device, ", but this replica is on GPU ", ordinal,
             ". Each replica needs buffers of its own; a trainer that keeps them in globals needs one process a GPU"));
  }
  if (address % element != 0) refuse(text("is not aligned to its elements' ", element, " bytes"));
  const cudaPointerAttributes last = attributes_of(static_cast<const std::byte*>(data) + (count * element) - 1);
  if (last.type != first.type || (last.type == cudaMemoryTypeDevice && last.device != ordinal)) {
    refuse("runs past the end of its memory; is the count in bytes?");
  }
}

/// Records `event`, which is one of the current GPU's, on a stream of the user's.
/// @throws ConfigError if that stream is another GPU's, or is being captured unless `is_in_capture`, or the reverse.
inline void record_on_users_stream(cudaEvent_t event, cudaStream_t stream, int ordinal, bool is_in_capture) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  const bool is_captured = capture != cudaStreamCaptureStatusNone;
  if (is_in_capture && status == cudaErrorStreamCaptureImplicit) {  // the default stream, beside a blocking one
    static_cast<void>(cudaGetLastError());
    status = cudaSuccess;
  }
  if (status == cudaSuccess && is_captured == is_in_capture) status = cudaEventRecord(event, stream);
  if (status == cudaErrorInvalidResourceHandle) {
    static_cast<void>(cudaGetLastError());
    throw ConfigError{text("the stream is not one of GPU ", ordinal,
                           ", which this replica is on; create it on the replica's thread, after the strategy")};
  }
  check(status, "using the stream");
  if (is_captured == is_in_capture) return;
  throw ConfigError{is_captured ? "the stream is being captured, but only replica.device().capture() can put "
                                  "collectives into a CUDA graph, and nothing can put batches there"
                                : "a call inside capture() is on a stream that is not part of the graph; give the "
                                  "captured stream to every call, and to the buckets when you make them"};
}

}  // namespace lockstep::detail
