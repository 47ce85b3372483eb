// Calls within one process with no NCCL: each replica's kernel does its shard of all replicas' buffers.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/local_barrier.hpp>
#include <lockstep/cuda/detail/nccl_calls.hpp>
#include <lockstep/cuda/detail/peer_mailboxes.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// What one replica shows to the others of its process.
struct PeerSlot {
  int ordinal = 0;
  std::span<const Request> requests;  ///< Of the call that it is in.
  cudaEvent_t ready = nullptr;        ///< Its buffers may be touched.
  cudaEvent_t finished = nullptr;     ///< Its kernels have left everyone's buffers.
};

/// What the replicas of one process share in one group.
struct LocalGroup {
  explicit LocalGroup(int replicas) : slots(static_cast<std::size_t>(replicas)) {}

  LocalBarrier barrier;
  std::vector<PeerSlot> slots;
  PeerMailboxes mailboxes;
};

/// Whether the current GPU, `own`, can now reach the memory of GPU `peer`.
[[nodiscard]] inline bool enable_peer_access(int own, int peer) {
  if (peer == own) return true;
  int can = 0;
  check(cudaDeviceCanAccessPeer(&can, own, peer), "cudaDeviceCanAccessPeer");
  if (can == 0) return false;
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
  return status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
}

/// The back end that uses the peer-to-peer kernel. No kernel waits for another: events order them, and each is recorded
/// before anyone waits for it. So replicas can share a GPU, and a failure leaves nothing spinning. No two kernels touch
/// the same element.
class PeerPath {
 public:
  PeerPath(const GpuReplicaContext& replica, int ordinal, LocalGroup& local, const Kernels& kernels)
      : replica_{&replica},
        slots_{local.slots},
        barrier_{&local.barrier},
        mailboxes_{&local.mailboxes},
        kernels_{&kernels} {
    own() = {.ordinal = ordinal, .requests = {}, .ready = ready_.get(), .finished = finished_.get()};
  }

  /// The replicas have agreed on `requests`.
  void enqueue(std::span<const Request> requests, cudaStream_t stream) {
    own().requests = requests;
    record(ready_.get(), stream);
    barrier_->arrive_and_wait(*replica_);
    {
      const PeerAccessGuard guard{replica_->health(), replica_->local_rank()};
      for (std::size_t call = 0; call < requests.size(); ++call) require_reachable(call);
      for (const PeerSlot& peer : slots_) order_after(stream, peer.ready);
      for (std::size_t call = 0; call < requests.size(); ++call) launch(call, stream);
      record(finished_.get(), stream);
    }
    barrier_->arrive_and_wait(*replica_);
    for (const PeerSlot& peer : slots_) order_after(stream, peer.finished);
  }

  /// Whichever end of a message comes second enqueues the copy, and only then calls `compare`, which returns once all
  /// peers have called it. So this needs no wait of its own.
  void exchange(std::span<const PointToPoint> messages, cudaStream_t stream, FunctionRef<void()> compare) {
    record(ready_.get(), stream);
    {
      const PeerAccessGuard guard{replica_->health(), replica_->local_rank()};
      for (const PointToPoint& message : messages) {
        if (const auto other = mailboxes_->match(replica_->rank(), message)) copy(message, *other, stream);
      }
      record(finished_.get(), stream);
    }
    compare();
    for (const PointToPoint& message : messages) order_after(stream, slot(message.peer).finished);
  }

  /// After a failure, once no replica launches any more: keeps the caller from freeing what a peer is still writing.
  void order_after_peers(cudaStream_t stream) const noexcept {
    for (const PeerSlot& peer : slots_) static_cast<void>(cudaStreamWaitEvent(stream, peer.finished, 0));
  }

 private:
  [[nodiscard]] PeerSlot& slot(int rank) const { return slots_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] PeerSlot& own() const { return slot(replica_->rank()); }

  static void require_apart(const Request& mine, const Request& theirs) {
    if (!overlap(mine, theirs)) return;
    throw Error{
        "another replica passed the same memory to this call. Each replica needs buffers of its own; "
        "a trainer that keeps them in globals needs one process a GPU."};
  }

  void copy(const PointToPoint& mine, const PointToPoint& theirs, cudaStream_t stream) const {
    if (mine.count != theirs.count || mine.type != theirs.type) return;  // the comparison will name them
    require_apart(mine.memory(), theirs.memory());
    order_after(stream, slot(mine.peer).ready);
    copy_on(stream, mine.is_send() ? mine.data : theirs.data, mine.is_send() ? theirs.data : mine.data, mine.bytes());
  }

  void require_reachable(std::size_t call) const {
    const Request& mine = own().requests[call];
    for (const PeerSlot& peer : slots_) {
      const Request& theirs = peer.requests[call];
      if (&peer == &own() || mine.count == 0) continue;
      require_apart(mine, theirs);
      if (peer.ordinal != own().ordinal && attributes_of(theirs.data).devicePointer == nullptr) {
        throw Error{text("GPU ", own().ordinal, " cannot reach the buffer on GPU ", peer.ordinal,
                         ". The peer-to-peer kernel needs memory from cudaMalloc or allocate, not from a pool.")};
      }
    }
  }

  /// Where any cut will do, it falls on whole vectors.
  [[nodiscard]] Shard share_of(const Request& request) const {
    if (request.kind == Collective::reduce_scatter || request.kind == Collective::all_gather) {
      return request.shard(replica_->rank(), replica_->size());
    }
    const std::size_t lanes = kVectorBytes / size_of(request.type);
    const Shard vectors = Request{.count = divide_up(request.count, lanes)}.shard(replica_->rank(), replica_->size());
    const std::size_t first = std::min(vectors.offset * lanes, request.count);
    return {.offset = first, .count = std::min(vectors.count * lanes, request.count - first)};
  }

  void launch(std::size_t call, cudaStream_t stream) const {
    const Request& request = own().requests[call];
    const Shard share = share_of(request);
    if (share.count == 0) return;
    const bool copies = request.kind == Collective::broadcast || request.kind == Collective::all_gather;
    const bool is_rooted = request.kind == Collective::broadcast || request.kind == Collective::reduce;
    const int holder =
        is_rooted ? request.root : replica_->rank();  // the one source of a copy, or target of a reduction
    Reduction work{.count = share.count, .op = request.op, .headroom = headroom_for(replica_->size())};
    for (int rank = 0; rank < replica_->size(); ++rank) {
      std::byte* const buffer = element_at(slot(rank).requests[call], share.offset);
      if (!copies || rank == holder) work.inputs[work.input_count++] = buffer;
      if (request.kind == Collective::all_reduce || (rank == holder) != copies)
        work.outputs[work.output_count++] = buffer;
    }
    kernels_->reduce(request.type, work, stream);
  }

  const GpuReplicaContext* replica_;
  std::span<PeerSlot> slots_;
  LocalBarrier* barrier_;
  PeerMailboxes* mailboxes_;
  const Kernels* kernels_;
  OwnedEvent ready_ = make_event();
  OwnedEvent finished_ = make_event();
};

}  // namespace lockstep::detail
