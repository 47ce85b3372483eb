// One request or message as calls to NCCL.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <array>
#include <cstddef>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/nccl_communicator.hpp>

namespace lockstep::detail {

[[nodiscard]] inline ncclDataType_t nccl_type(ElementType type) {
  constexpr std::array types{ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16, ncclInt8,
                             ncclUint8,   ncclInt32,   ncclUint32,  ncclInt64,    ncclUint64};
  return types[static_cast<std::size_t>(type)];
}

[[nodiscard]] inline ncclRedOp_t nccl_op(Op op) {
  constexpr std::array ops{ncclSum, ncclAvg, ncclProd, ncclMin, ncclMax};
  return ops[static_cast<std::size_t>(op)];
}

/// The address of a request's element `index`.
[[nodiscard]] inline std::byte* element_at(const Request& request, std::size_t index) {
  return static_cast<std::byte*>(request.data) + (index * size_of(request.type));
}

/// Translates requests into NCCL calls inside an open group, in place and with NCCL's own arithmetic.
class NcclCalls {
 public:
  NcclCalls(ncclComm_t handle, cudaStream_t stream, int rank, int size)
      : handle_{handle}, stream_{stream}, rank_{rank}, size_{size} {}

  /// Does nothing after an error.
  void add(const Request& request) {
    if (request.count == 0 || NcclCommunicator::is_error(result_)) return;
    const ncclDataType_t type = nccl_type(request.type);
    void* const data = request.data;
    if (request.kind == Collective::all_reduce) {
      is_mutual_ = true;
      result_ = ncclAllReduce(data, data, request.count, type, nccl_op(request.op), handle_, stream_);
    } else if (request.kind == Collective::reduce) {
      result_ = ncclReduce(data, data, request.count, type, nccl_op(request.op), request.root, handle_, stream_);
    } else if (request.kind == Collective::broadcast) {
      result_ = ncclBroadcast(data, data, request.count, type, request.root, handle_, stream_);
    } else if (has_equal_shards(request)) {
      add_equal_shards(request);
    } else {
      add_shard_by_shard(request);
    }
  }

  void add(const PointToPoint& message) {
    if (message.count == 0 || NcclCommunicator::is_error(result_)) return;
    const ncclDataType_t type = nccl_type(message.type);
    result_ = message.is_send() ? ncclSend(message.data, message.count, type, message.peer, handle_, stream_)
                                : ncclRecv(message.data, message.count, type, message.peer, handle_, stream_);
  }

  /// Whether no replica can finish these calls before all have begun them. The same on all replicas.
  [[nodiscard]] bool is_mutual() const noexcept { return is_mutual_; }

  [[nodiscard]] ncclResult_t result() const noexcept { return result_; }

 private:
  [[nodiscard]] bool has_equal_shards(const Request& request) const {
    for (int rank = 1; rank < size_; ++rank) {
      if (request.shard(rank, size_).count != request.shard(0, size_).count) return false;
    }
    return true;
  }

  void add_equal_shards(const Request& request) {
    is_mutual_ = true;
    const Shard mine = request.shard(rank_, size_);
    std::byte* const own = element_at(request, mine.offset);
    const ncclDataType_t type = nccl_type(request.type);
    result_ = request.kind == Collective::all_gather
                  ? ncclAllGather(own, request.data, mine.count, type, handle_, stream_)
                  : ncclReduceScatter(request.data, own, mine.count, type, nccl_op(request.op), handle_, stream_);
  }

  /// NCCL has no uneven gather or scatter.
  void add_shard_by_shard(const Request& request) {
    bool all_own_some = true;
    for (int owner = 0; owner < size_; ++owner) {
      const Shard shard = request.shard(owner, size_);
      all_own_some &= shard.count > 0;
      add(Request{.kind = request.kind == Collective::all_gather ? Collective::broadcast : Collective::reduce,
                  .type = request.type,
                  .op = request.op,
                  .root = owner,
                  .data = element_at(request, shard.offset),
                  .count = shard.count});
    }
    is_mutual_ |= all_own_some;
  }

  ncclComm_t handle_;
  cudaStream_t stream_;
  int rank_;
  int size_;
  ncclResult_t result_ = ncclSuccess;
  bool is_mutual_ = false;
};

}  // namespace lockstep::detail
