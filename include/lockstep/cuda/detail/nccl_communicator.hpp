// One NCCL communicator, which its replica uses and any thread can abort.
#pragma once

#include <nccl.h>

#include <lockstep/base/clock.hpp>
#include <lockstep/base/poll.hpp>
#include <mutex>
#include <optional>
#include <utility>

namespace lockstep::detail {

/// A thread-safe owner of an `ncclComm_t`. NCCL allows one thread at a time on a communicator, and abort frees it. So
/// every call is made under one lock, and the handle is taken away under that lock before it is ended. After that, all
/// calls give `ncclInvalidUsage`.
class NcclCommunicator {
 public:
  /// Starts joining, on the current GPU. Like `launch`, it is complete only once `status` is `ncclSuccess`.
  [[nodiscard]] ncclResult_t open(const ncclUniqueId& id, int rank, int size) {
    const std::scoped_lock lock{calling_};
    if (is_ended_) return ncclInvalidUsage;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;  // the only mode in which abort is safe
    return ncclCommInitRankConfig(&handle_, size, id, rank, &config);
  }

  /// Makes the NCCL calls of `calls(handle)`, which returns its first error, as one group.
  [[nodiscard]] ncclResult_t launch(const auto& calls) {
    const std::scoped_lock lock{calling_};
    if (handle_ == nullptr) return ncclInvalidUsage;
    if (const ncclResult_t opened = ncclGroupStart(); opened != ncclSuccess) return opened;
    ncclResult_t made = ncclSuccess;
    try {
      made = calls(handle_);
    } catch (...) {
      static_cast<void>(ncclGroupEnd());  // the group is this thread's, and would swallow its next calls
      throw;
    }
    const ncclResult_t closed = ncclGroupEnd();
    return is_error(made) ? made : closed;
  }

  [[nodiscard]] ncclResult_t status() {
    const std::scoped_lock lock{calling_};
    return handle_ == nullptr ? ncclInvalidUsage : status_of(handle_);
  }

  /// Whether NCCL's own thread may still use the streams of the last launch. An abort ends that only when it returns.
  [[nodiscard]] bool is_launching() {
    const std::unique_lock lock{ending_, std::try_to_lock};
    return !lock || status() == ncclInProgress;
  }

  /// For a thread that must not wait: the error, if there is one and nobody is in a call.
  [[nodiscard]] std::optional<ncclResult_t> error() {
    const std::unique_lock lock{calling_, std::try_to_lock};
    if (!lock || handle_ == nullptr) return std::nullopt;
    const ncclResult_t result = status_of(handle_);
    return is_error(result) ? std::optional{result} : std::nullopt;
  }

  /// Ends the kernels that are waiting. It may never return.
  void abort() {
    const std::scoped_lock lock{ending_};
    if (ncclComm_t handle = take()) static_cast<void>(ncclCommAbort(handle));
  }

  /// The orderly end, once the GPU has finished; after `limit` or an error it aborts instead. It may never return.
  void close(Duration limit) {
    const std::scoped_lock lock{ending_};
    ncclComm_t handle = take();
    if (handle == nullptr) return;
    ncclResult_t result = status_of(handle);
    if (result == ncclSuccess) result = ncclCommFinalize(handle);
    static_cast<void>(poll_until(limit, [&] {
      if (result == ncclInProgress) result = status_of(handle);
      return result != ncclInProgress;
    }));
    static_cast<void>(result == ncclSuccess ? ncclCommDestroy(handle) : ncclCommAbort(handle));
  }

  [[nodiscard]] static bool is_error(ncclResult_t result) noexcept {
    return result != ncclSuccess && result != ncclInProgress;
  }

 private:
  [[nodiscard]] static ncclResult_t status_of(ncclComm_t handle) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(handle, &state);
    return asked == ncclSuccess ? state : asked;
  }

  [[nodiscard]] ncclComm_t take() {
    const std::scoped_lock lock{calling_};
    is_ended_ = true;
    return std::exchange(handle_, nullptr);
  }

  std::mutex calling_;
  std::mutex ending_;  // holds `close`, and so the freeing of memory, back while an abort is stuck
  ncclComm_t handle_ = nullptr;
  bool is_ended_ = false;
};

}  // namespace lockstep::detail
