#include "all_reduce_bench/cuda/plain_nccl.hpp"

#include <chrono>
#include <lockstep/base/poll.hpp>
#include <lockstep/cuda/detail/nccl_calls.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <span>
#include <stdexcept>
#include <string>

namespace bench {
namespace {

void require(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  throw std::runtime_error{lockstep::detail::nccl_failure(result, std::string{"the baseline is in "} + call).message};
}

}  // namespace

PlainNccl::PlainNccl(GpuReplica& replica, Mode mode) : replica_{&replica} {
  ncclUniqueId id{};
  if (replica.is_chief()) require(ncclGetUniqueId(&id), "ncclGetUniqueId");
  replica.broadcast(std::span<char>{id.internal});
  replica.barrier();  // nothing can wake a blocking init, so enter it only when all are known to be here
  try {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = mode == Mode::blocking ? 1 : 0;
    settle(ncclCommInitRankConfig(&communicator_, replica.size(), id, replica.rank(), &config), "ncclCommInitRank");
  } catch (const std::exception&) {
    if (communicator_ != nullptr) static_cast<void>(ncclCommAbort(communicator_));
    throw;
  }
}

PlainNccl::~PlainNccl() {
  // Destroying would wait for kernels that may be waiting for a lost replica.
  const bool unwinds = std::uncaught_exceptions() > exceptions_;
  static_cast<void>(unwinds ? ncclCommAbort(communicator_) : ncclCommDestroy(communicator_));
}

void PlainNccl::all_reduce(lockstep::DeviceSpan<std::byte> buffer, const Reduction& reduction, cudaStream_t stream) {
  settle(ncclAllReduce(buffer.data(), buffer.data(), buffer.size() / reduction.datatype.size(),
                       lockstep::detail::nccl_type(reduction.datatype.type),
                       lockstep::detail::nccl_op(reduction.operation.op), communicator_, stream),
         "ncclAllReduce");
}

void PlainNccl::settle(ncclResult_t result, const char* call) {
  const auto is_settled = [&] {
    replica_->context()->throw_if_failed();
    if (result == ncclInProgress) require(ncclCommGetAsyncError(communicator_, &result), "ncclCommGetAsyncError");
    return result != ncclInProgress;
  };
  if (result == ncclInProgress) {
    using lockstep::detail::Duration;
    const auto limit = std::chrono::duration_cast<Duration>(replica_->context()->progress_limit());
    static_cast<void>(lockstep::detail::poll_until(limit, is_settled));
  }
  require(result, call);
}

void PlainNccl::require_no_error() {
  ncclResult_t error = ncclSuccess;
  require(ncclCommGetAsyncError(communicator_, &error), "ncclCommGetAsyncError");
  require(error, "ncclAllReduce");
}

}  // namespace bench
