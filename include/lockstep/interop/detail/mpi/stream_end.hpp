// What the two ends of a stream of MPI messages have in common.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/interop/detail/mpi/shared_slots.hpp>

namespace lockstep::detail {

/// The start of an MPI message. Its payload follows, unless that is in the shared slot of the same number.
struct MpiFrame {
  SharedSlotsName slots;
  std::uint64_t shared_bytes = 0;
  std::uint64_t lent_bytes = 0;  ///< The next messages are so much bare payload, with no frames.
  std::array<std::uint64_t, 3> padding{};
};
static_assert(sizeof(MpiFrame) == kCacheLine);

/// One direction of a stream at this rank: its peer, and a ring of slots with a request each.
struct MpiStreamEnd {
  /// Room for the frame and a head, beside a body of a round size.
  static constexpr std::size_t kSlotExtra = 2 * kCacheLine;

  MPI_Comm communicator;
  int rank;
  int tag;
  const Topology* topology;
  Health* health;
  std::byte* slots;
  std::size_t slot_bytes;
  std::array<MPI_Request, kMpiSlots> requests = no_requests();
  std::size_t next = 0;

  [[nodiscard]] std::byte* slot(std::size_t index) const { return slots + (index * slot_bytes); }
  void advance() { next = (next + 1) % kMpiSlots; }

  [[nodiscard]] bool is_over(MPI_Request& request, MPI_Status* status = MPI_STATUS_IGNORE) const {
    int is_done = 1;
    if (request != MPI_REQUEST_NULL) require(MPI_Test(&request, &is_done, status));
    return is_done != 0;
  }

  void require(int code) const {
    if (code == MPI_SUCCESS) return;
    health->report({Failure::Kind::peer_lost,
                    text("MPI could not exchange data with ", topology->worker_name(static_cast<std::size_t>(rank)),
                         ": ", mpi_error_text(code))});
    health->raise();
  }

  /// Takes back what it can, and says whether that was everything.
  [[nodiscard]] bool drop_requests(bool are_receives) noexcept {
    bool is_clean = true;
    for (MPI_Request& request : requests) is_clean &= drop_request(request, are_receives);
    return is_clean;
  }

  [[nodiscard]] static std::array<MPI_Request, kMpiSlots> no_requests() {
    std::array<MPI_Request, kMpiSlots> all{};
    all.fill(MPI_REQUEST_NULL);
    return all;
  }
};

}  // namespace lockstep::detail
