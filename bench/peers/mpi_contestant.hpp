// MPI_Allreduce as a contestant.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/contestant.hpp"

namespace bench {

/// Return codes go unread, because MPI's default handler ends the job on any error.
class MpiContestant final : public Contestant {
 public:
  MpiContestant() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  void all_reduce(std::span<std::byte> buffer) override {
    const auto count = static_cast<int>(buffer.size() / sizeof(float));
    MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return count;
  }

 private:
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace bench
