// Opening streams to other hosts, over TCP or MPI.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <memory>
#include <vector>

namespace lockstep::detail {

/// The name of a stream between two workers, which both work out for themselves. It is small enough for an MPI tag.
struct StreamName {
  enum class Use : std::uint8_t { collectives, send, receive };

  std::size_t worker = 0;    ///< The job's, at the other end.
  std::uint64_t number = 0;  ///< Tells it from the other streams of the two workers.

  /// Between the replicas `own` and `peer` of `group`.
  [[nodiscard]] static StreamName of(const Topology& group, int own, int peer, Use use) {
    const Topology& job = group.job();
    const Topology::Member lower = group.member(std::min(own, peer));
    const Topology::Member higher = group.member(std::max(own, peer));
    std::uint64_t number = lower.ordinal;
    for (const int rank : {lower.job_rank, higher.job_rank}) {
      number *= static_cast<std::uint64_t>(job.workers()[job.place(rank).worker].replicas);
      number += static_cast<std::uint64_t>(job.local_rank(rank));
    }
    const bool is_upward = (use == Use::send) == (own < peer);
    return {group.job_worker(peer), (3 * number) + (use == Use::collectives ? 0 : is_upward ? 1 : 2)};
  }
};

/// The interface of a worker's way to other hosts. Any of its replicas may use it.
class InterHostTransport {
 public:
  InterHostTransport() = default;
  InterHostTransport(const InterHostTransport&) = delete;
  InterHostTransport& operator=(const InterHostTransport&) = delete;
  virtual ~InterHostTransport() = default;

  /// A stream for each name, over that many `sockets`. None connects before it is used.
  [[nodiscard]] virtual std::unique_ptr<Channel> open(const Topology& job, const std::vector<StreamName>& names,
                                                      std::size_t sockets) = 0;

  /// For a leader's collectives. It is `make_inter_host_exchange`, which a job of one process need not compile.
  [[nodiscard]] virtual std::unique_ptr<InterHostOperation> connect_leader(const InterHostContext& context,
                                                                           const Tuning& tuning) = 0;

  /// A replica has this memory from `allocate`. A transport may keep it alive, and so send from it in place.
  virtual void note_allocation(const std::shared_ptr<std::byte>& /*memory*/, std::size_t /*bytes*/) {}
};

}  // namespace lockstep::detail
