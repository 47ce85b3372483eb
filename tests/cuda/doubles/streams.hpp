// Streams, as the other parts of the doubles see them. All functions need the machine's mutex.
#pragma once

#include <deque>

#include "doubles/capture.hpp"
#include "doubles/scheduler.hpp"

/// What a `cudaStream_t` points to.
struct CUstream_st {
  int device = 0;
  bool is_legacy = false;
  bool is_blocking = true;  ///< ordered against the legacy stream
  bool is_destroyed = false;
  lockstep::doubles::OperationPtr last;
  std::deque<lockstep::doubles::OperationPtr> queued;
  std::shared_ptr<lockstep::doubles::Capture> capture;  ///< null unless it is being captured
  std::vector<std::size_t> captured_end;                ///< the last node, if there is one
};

namespace lockstep::doubles {

using Stream = CUstream_st;

/// The handles of the default streams name those of `device`.
[[nodiscard]] Stream& stream_of(cudaStream_t handle, int device = this_thread.device);

/// Puts `operation` at the end of `stream`. A capturing stream makes a node of it.
[[nodiscard]] cudaError_t submit(Stream& stream, const OperationPtr& operation);
[[nodiscard]] cudaError_t submit_work(Stream& stream, std::function<void()> work);

/// Whether a launch on `stream` has to wait, which it does for `stream.queued.front()`.
[[nodiscard]] bool is_full(Stream& stream);
void wait_for_room(Lock& lock, Stream& stream);

/// Waits for all that is in `stream`.
[[nodiscard]] cudaError_t drain(Lock& lock, Stream& stream);

/// For calls that are unsafe during a capture: fails, and spoils the capture, if one forbids them to this thread.
[[nodiscard]] cudaError_t check_no_capture();

}  // namespace lockstep::doubles
