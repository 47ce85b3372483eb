// MPI's collectives as a contestant.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "peers/peer.hpp"

namespace bench {

/// Return codes go unread, because MPI's default handler ends the job on any error.
class MpiContestant final : public Peer {
 public:
  /// `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block` have different algorithms, so either may be the faster.
  explicit MpiContestant(bool scatters_blocks = true) : scatters_blocks_{scatters_blocks} {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    counts_.resize(static_cast<std::size_t>(size_));
    MPI_Op_create(&add_bf16, 1, &bf16_sum_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return count;
  }

  void all_reduce(Bytes buffer) override {
    MPI_Allreduce(MPI_IN_PLACE, buffer.data(), whole(buffer), type(), op(), MPI_COMM_WORLD);
  }

  void all_gather(Bytes buffer) override {
    MPI_Allgather(MPI_IN_PLACE, part(buffer), type(), buffer.data(), part(buffer), type(), MPI_COMM_WORLD);
  }

  void broadcast(Bytes buffer, int root) override {
    MPI_Bcast(buffer.data(), whole(buffer), type(), root, MPI_COMM_WORLD);
  }

  /// Not in place, where MPI would have to move the part to the buffer's start.
  Bytes reduce_scatter(Bytes buffer, Bytes spare) override {
    if (scatters_blocks_) {
      MPI_Reduce_scatter_block(buffer.data(), spare.data(), whole(spare), type(), op(), MPI_COMM_WORLD);
    } else {
      std::ranges::fill(counts_, whole(spare));
      MPI_Reduce_scatter(buffer.data(), spare.data(), counts_.data(), type(), op(), MPI_COMM_WORLD);
    }
    return spare;
  }

  void all_to_all(Bytes source, Bytes result) override {
    MPI_Alltoall(source.data(), part(source), type(), result.data(), part(result), type(), MPI_COMM_WORLD);
  }

  void send(Bytes source, int to) override { MPI_Ssend(source.data(), whole(source), type(), to, 0, MPI_COMM_WORLD); }

  void receive(Bytes result, int from) override {
    MPI_Recv(result.data(), whole(result), type(), from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

 private:
  static void add_bf16(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
    sum_bf16(in_out, in_out, in, static_cast<std::size_t>(*count));
  }

  [[nodiscard]] MPI_Datatype type() const { return is_bf16() ? MPI_UINT16_T : MPI_FLOAT; }
  [[nodiscard]] MPI_Op op() const { return is_bf16() ? bf16_sum_ : MPI_SUM; }
  [[nodiscard]] int whole(Bytes bytes) const { return static_cast<int>(count_of(bytes)); }
  [[nodiscard]] int part(Bytes bytes) const { return static_cast<int>(part_count_of(bytes)); }

  bool scatters_blocks_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<int> counts_;
  MPI_Op bf16_sum_ = MPI_OP_NULL;
};

}  // namespace bench
