// Calls through NCCL, with our own kernels where its arithmetic would break an operation's contract.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/converter.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/nccl_calls.hpp>
#include <lockstep/cuda/detail/nccl_link.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <set>
#include <span>
#include <vector>

namespace lockstep::detail {

enum class NcclRoute : std::uint8_t {
  direct,
  /// A 16-bit mean is packed into fp32 and summed there. NCCL would multiply by 1/n rounded to 16 bits.
  widened,
  /// NCCL moves the data and our kernel reduces it. Its integer mean overflows, and its float min and max drop NaN.
  gathered
};

[[nodiscard]] constexpr NcclRoute route_of(const Request& request) noexcept {
  if (request.kind == Collective::broadcast || request.kind == Collective::all_gather) return NcclRoute::direct;
  const bool is_half = request.type == ElementType::float16 || request.type == ElementType::bfloat16;
  if (request.op == mean && is_half) return NcclRoute::widened;
  const bool is_extreme = request.op == min || request.op == max;
  return (is_float(request.type) ? is_extreme : request.op == mean) ? NcclRoute::gathered : NcclRoute::direct;
}

/// The scratch memory of all of a replica's `NcclPath`s.
struct NcclScratch {
  /// It is cleared on `stream`, since the padding is summed too.
  NcclScratch(const GpuReplicaContext& job, cudaStream_t stream)
      : bytes{bytes_for(job)}, memory{make_gpu_memory(bytes + kVectorBytes)} {
    check(cudaMemsetAsync(memory.get(), 0, bytes + kVectorBytes, stream), "clearing memory");
  }

  [[nodiscard]] static std::size_t bytes_for(const GpuReplicaContext& job) {
    constexpr std::size_t kDefault = std::size_t{32} << 20U;
    const std::size_t segment = job.settings().segment_bytes;
    const std::size_t least = kVectorBytes * static_cast<std::size_t>(job.size());
    return std::max(segment == 0 ? kDefault : segment - (segment % kVectorBytes), least);
  }

  std::size_t bytes;
  GpuMemory memory;  ///< After `bytes` it has one more word, for calls that only make replicas wait.
};

/// The back end that uses NCCL. Each launch must run after the one before, since they share scratch memory.
class NcclPath {
 public:
  NcclPath(const GpuReplicaContext& replica, NcclLink& link, const Kernels& kernels, const NcclScratch& scratch)
      : replica_{&replica},
        link_{&link},
        kernels_{&kernels},
        scratch_bytes_{scratch.bytes},
        scratch_{scratch.memory.get()},
        is_connected_(static_cast<std::size_t>(replica.size())) {}

  /// The peers that need `connect` before `messages`. All replicas take them in rising order, so calls that are made at
  /// the same time cannot block each other. An empty message counts, since its other end may be in a larger batch.
  [[nodiscard]] std::set<int> unconnected_peers(std::span<const PointToPoint> messages) const {
    std::set<int> peers;
    for (const PointToPoint& message : messages) {
      if (!is_connected_[static_cast<std::size_t>(message.peer)]) peers.insert(message.peer);
    }
    return peers;
  }

  /// Both replicas call it. NCCL connects each direction in the first launch that uses it, and that launch waits for
  /// all of the peer's new connections. So a first send would never return if the peer both receives and sends.
  void connect(int peer, cudaStream_t stream) {
    exchange(
        std::array{one_byte(PointToPoint::Direction::send, peer), one_byte(PointToPoint::Direction::receive, peer)},
        stream);
    is_connected_[static_cast<std::size_t>(peer)] = true;
  }

  void exchange(std::span<const PointToPoint> messages, cudaStream_t stream) {
    if (std::ranges::all_of(messages, [](const PointToPoint& each) { return each.count == 0; })) return;
    link_->launch_messages(messages, [&](ncclComm_t handle) {
      NcclCalls calls{handle, stream, replica_->rank(), replica_->size()};
      for (const PointToPoint& message : messages) calls.add(message);
      return calls.result();
    });
  }

  /// A byte stands in for an empty part. So all pairs are connected, and no replica ends before all have begun.
  void all_to_all(std::span<const PointToPoint> parts, cudaStream_t stream) {
    link_->launch([&](ncclComm_t handle) {
      NcclCalls calls{handle, stream, replica_->rank(), replica_->size()};
      for (const PointToPoint& part : parts) calls.add(part.count != 0 ? part : one_byte(part.direction, part.peer));
      return calls.result();
    });
    is_connected_.assign(is_connected_.size(), true);
  }

  /// The buffers do not overlap, so the order is free; it is the same on all replicas.
  void enqueue(std::span<const Request> requests, cudaStream_t stream) {
    stream_ = stream;
    const auto is_direct = [](const Request& each) { return each.count > 0 && route_of(each) == NcclRoute::direct; };
    const bool is_empty = std::ranges::all_of(requests, [](const Request& each) { return each.count == 0; });
    if (is_empty || std::ranges::any_of(requests, is_direct)) launch(requests, is_direct);
    for (const Request& request : requests) {
      if (route_of(request) == NcclRoute::widened) widen(request);
    }
    flush_widened();
    for (const Request& request : requests) {
      if (route_of(request) == NcclRoute::gathered) gather_and_reduce(request);
    }
  }

 private:
  static constexpr std::size_t kFloatsPerVector = kVectorBytes / sizeof(float);

  /// Part of a 16-bit mean, as an `all_reduce` or a `reduce`, and where its fp32 copy is.
  struct Piece {
    Request request;
    std::byte* copy = nullptr;
  };

  [[nodiscard]] PointToPoint one_byte(PointToPoint::Direction direction, int peer) const {
    const bool is_send = direction == PointToPoint::Direction::send;
    return {direction, peer, scratch_ + (is_send ? scratch_bytes_ : static_cast<std::size_t>(peer)), 1};
  }

  /// Holds a replica that receives nothing until all have begun. Otherwise it could finish, leave the job and take its
  /// buffers with it while another's GPU is still busy with earlier work.
  [[nodiscard]] Request barrier_request() const {
    return {.kind = Collective::all_reduce, .type = ElementType::uint32, .data = scratch_ + scratch_bytes_, .count = 1};
  }

  void launch(std::span<const Request> requests, const auto& is_wanted) {
    link_->launch([&](ncclComm_t handle) {
      NcclCalls calls{handle, stream_, replica_->rank(), replica_->size()};
      for (const Request& request : requests) {
        if (is_wanted(request)) calls.add(request);
      }
      if (!calls.is_mutual()) calls.add(barrier_request());
      return calls.result();
    });
  }

  [[nodiscard]] bool gets_result(const Request& request) const {
    return request.kind != Collective::reduce || request.root == replica_->rank();
  }

  void widen(const Request& request) {
    if (request.kind != Collective::reduce_scatter) return cut_into_pieces(request, {0, request.count});
    Request part = request;
    part.kind = Collective::reduce;
    for (part.root = 0; part.root < replica_->size(); ++part.root) {
      cut_into_pieces(part, request.shard(part.root, replica_->size()));
    }
  }

  void cut_into_pieces(const Request& request, Shard left) {
    while (left.count > 0) {
      if (used_ == scratch_bytes_ || (!pieces_.empty() && pieces_.back().request.type != request.type)) flush_widened();
      Request piece = request;
      piece.data = element_at(request, left.offset);
      piece.count = std::min(left.count, (scratch_bytes_ - used_) / sizeof(float));
      pieces_.push_back({piece, scratch_ + used_});
      used_ += divide_up(piece.count, kFloatsPerVector) * kVectorBytes;
      left = {.offset = left.offset + piece.count, .count = left.count - piece.count};
    }
  }

  void flush_widened() {
    if (pieces_.empty()) return;
    const ElementType type = pieces_.front().request.type;
    const auto headroom = static_cast<double>(headroom_for(replica_->size()));
    Converter pack{*kernels_, type, ElementType::float32, headroom, stream_};
    sums_.clear();
    for (const auto& [piece, copy] : pieces_) {
      pack.add(piece.data, copy, piece.count);
      if (sums_.empty() || sums_.back().kind != piece.kind || sums_.back().root != piece.root) {
        sums_.push_back({.kind = piece.kind, .type = ElementType::float32, .root = piece.root, .data = copy});
      }
      sums_.back().count = (static_cast<std::size_t>(copy - element_at(sums_.back(), 0)) / sizeof(float)) + piece.count;
    }
    pack.flush();
    launch(sums_, [](const Request&) { return true; });
    Converter unpack{*kernels_, ElementType::float32, type, 1 / (headroom * replica_->size()), stream_};
    for (const auto& [piece, copy] : pieces_) {
      if (gets_result(piece)) unpack.add(copy, piece.data, piece.count);
    }
    unpack.flush();
    pieces_.clear();
    used_ = 0;
  }

  void gather_and_reduce(const Request& request) {
    const auto replicas = static_cast<std::size_t>(replica_->size());
    const std::size_t element = size_of(request.type);
    const std::size_t most = scratch_bytes_ / replicas / kVectorBytes * kVectorBytes / element;
    for (std::size_t offset = 0; offset < request.count; offset += most) {
      const std::size_t count = std::min(most, request.count - offset);
      std::byte* const own = element_at(request, offset);
      link_->launch([&](ncclComm_t handle) {
        return ncclAllGather(own, scratch_, count, nccl_type(request.type), handle, stream_);
      });
      if (!gets_result(request)) continue;
      const Reduction work{.inputs = {scratch_},
                           .outputs = {own},
                           .input_count = static_cast<unsigned>(replicas),
                           .output_count = 1,
                           .stride = count * element,
                           .count = count,
                           .op = request.op};
      kernels_->reduce(request.type, work, stream_);
    }
  }

  const GpuReplicaContext* replica_;
  NcclLink* link_;
  const Kernels* kernels_;
  cudaStream_t stream_ = nullptr;  // of the present `enqueue`
  std::size_t scratch_bytes_;
  std::byte* scratch_;
  std::vector<bool> is_connected_;  // for messages, by rank
  std::vector<Piece> pieces_;
  std::size_t used_ = 0;
  std::vector<Request> sums_;
};

}  // namespace lockstep::detail
