// What NCCL's collectives do once they are on a stream.
#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <vector>

#include "doubles/board.hpp"
#include "doubles/streams.hpp"

namespace lockstep::doubles {

enum class Pattern { all_reduce, reduce, broadcast, reduce_scatter, all_gather, send, receive };

/// The arguments of one collective, or of a message, whose peer is in `root`.
struct Call {
  Pattern pattern;
  const void* send;
  void* receive;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;
  cudaStream_t stream;

  [[nodiscard]] bool is_message() const { return pattern == Pattern::send || pattern == Pattern::receive; }
};

/// The part of a communicator that its queued collectives need, even after an abort.
struct Link {
  Link(const Invitation& invitation, int rank, const Identity& identity) : board{invitation, rank, identity} {}

  Board board;
  std::atomic<bool> is_aborted{false};
};

/// 0 for a type that is not modelled.
[[nodiscard]] std::size_t size_of(ncclDataType_t type);

/// Ends the process unless the buffers of `call` are on `device`, large enough, either apart or exactly in place, and
/// independent of the `earlier` calls in its group. Needs the machine's mutex.
void check_buffers(const Call& call, const std::vector<Call>& earlier, const Board& board, int device);

/// For `take_nccl_calls`.
[[nodiscard]] NcclCall describe(const Call& call, const Board& board);

/// The communicator's `number`th collective, which was launched in a group of `group_size`.
[[nodiscard]] std::unique_ptr<Collective> make_collective(const Call& call, std::shared_ptr<Link> link,
                                                          std::uint64_t number, std::size_t group_size);

}  // namespace lockstep::doubles
