// The baseline: NCCL with nothing of lockstep around it.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <exception>
#include <lockstep/core/device_span.hpp>

#include "all_reduce_bench/cuda/replica.hpp"
#include "common/reduction.hpp"

namespace bench {

/// Two communicators on one GPU can deadlock, so use it only while lockstep has no collective in flight.
class PlainNccl {
 public:
  /// nccl-tests makes a blocking communicator. lockstep's is not, since only such a one can be aborted safely.
  enum class Mode : bool { blocking, non_blocking };

  /// Collective.
  PlainNccl(GpuReplica& replica, Mode mode);
  PlainNccl(const PlainNccl&) = delete;
  PlainNccl& operator=(const PlainNccl&) = delete;
  /// Unless an exception is on its way out, the calls of all replicas must have ended.
  ~PlainNccl();

  /// In place. It returns once the call is on `stream`.
  void all_reduce(lockstep::DeviceSpan<std::byte> buffer, const Reduction& reduction, cudaStream_t stream);

  /// @throws std::runtime_error if a call has failed since it was enqueued.
  void require_no_error();

 private:
  /// Polls while `result` is `ncclInProgress`, and throws unless it ends well.
  void settle(ncclResult_t result, const char* call);

  GpuReplica* replica_;
  ncclComm_t communicator_ = nullptr;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace bench
