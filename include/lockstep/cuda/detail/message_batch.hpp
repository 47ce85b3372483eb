// Messages on GPU memory that are launched as one.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The checked messages of one launch: all sends and receives of a call, or one `all_to_all`.
struct MessageBatch {
  /// The batches of `calls`, in the order that the host would run them in.
  /// @throws ConfigError for a peer that is no replica, or memory that is not on GPU `ordinal`.
  [[nodiscard]] static std::vector<MessageBatch> all_in(const CallGroup& calls, const GpuReplicaContext& replica,
                                                        int ordinal) {
    std::vector<MessageBatch> batches;
    if (!calls.messages().empty()) batches.emplace_back(calls.messages(), std::nullopt, replica, ordinal);
    for (const AllToAll& call : calls.all_to_alls()) {
      const auto replicas = static_cast<std::size_t>(replica.size());
      call.require_valid(replicas);
      batches.emplace_back(call.messages(replicas), call.opening(true), replica, ordinal);
    }
    return batches;
  }

  MessageBatch(std::span<const PointToPoint> all, const std::optional<Request>& collective,
               const GpuReplicaContext& replica, int ordinal)
      : copies{local_copies(all, replica.rank(), replica.size())}, opening{collective} {
    for (const PointToPoint& message : all) {
      require_gpu_memory(message.data, message.memory().count, size_of(message.type), ordinal);
      if (message.peer != nobody && message.peer != replica.rank()) messages.push_back(message);
    }
  }

  [[nodiscard]] Descriptor descriptor() const {
    if (opening) return descriptor_of(*opening, 0);
    if (messages.size() != 1) return {.count = messages.size(), .purpose = Purpose::device_messages};
    const PointToPoint& only = messages.front();
    return {.count = only.count,
            .root = static_cast<std::uint32_t>(only.peer),
            .type = only.type,
            .purpose = only.is_send() ? Purpose::device_send : Purpose::device_receive};
  }

  void enqueue_copies(cudaStream_t stream) const {
    for (const LocalCopy& copy : copies) copy_on(stream, copy.from, copy.to, copy.bytes);
  }

  std::vector<PointToPoint> messages;  ///< To and from other replicas.
  std::vector<LocalCopy> copies;
  std::optional<Request> opening;  ///< Only an `all_to_all` has it.
};

}  // namespace lockstep::detail
