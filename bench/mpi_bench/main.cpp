// Times MpiMirrored's all-reduce beside MPI_Allreduce, in turns, on the same ranks and buffers.
//   mpirun -n 2 mpi_bench
#include <mpi.h>

#include <cstddef>
#include <cstdio>
#include <exception>
#include <lockstep/interop/mpi.hpp>
#include <span>
#include <vector>

#include "all_reduce_bench/replica_contestant.hpp"
#include "common/measurement.hpp"
#include "common/timing.hpp"
#include "peers/mpi_contestant.hpp"

namespace {

using Strategy = lockstep::MpiMirrored<lockstep::Cpu>;
constexpr bench::Reduction kFloatSum{bench::kFloat, bench::kSum};
constexpr int kRounds = 5;

struct OverMpi final : bench::ReplicaContestant<Strategy::replica_type> {
  using ReplicaContestant::ReplicaContestant;

  void all_reduce(std::span<std::byte> buffer) override {
    replica().all_reduce(std::span{reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)});
  }
};

/// Returns whether all results were right.
bool compare(bench::Contestant& ours, bench::Contestant& theirs) {
  bool is_right = true;
  if (ours.rank() == 0)
    std::printf("%10s %18s %16s %9s\n", "bytes", "MPI_Allreduce, us", "MpiMirrored, us", "speed-up");
  for (const std::size_t bytes : {8U, 1U << 10U, 16U << 10U, 256U << 10U, 4U << 20U, 64U << 20U}) {
    std::vector<float> values(bytes / sizeof(float));
    const auto time = [&](bench::Contestant& contestant) {
      const auto result = bench::measure(contestant, kFloatSum, std::as_writable_bytes(std::span{values}));
      is_right = is_right && result.wrong == 0;
      return result.timing.microseconds;
    };
    std::vector<double> our_times(kRounds);
    std::vector<double> their_times(kRounds);
    for (std::size_t round = 0; round < kRounds; ++round) {
      their_times[round] = time(theirs);
      our_times[round] = time(ours);
    }
    const double mpi = bench::median(their_times);
    const double own = bench::median(our_times);
    if (ours.rank() == 0) std::printf("%10zu %18.2f %16.2f %8.2fx\n", bytes, mpi, own, mpi / own);
  }
  return is_right;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  Strategy strategy{MPI_COMM_WORLD};
  OverMpi ours{strategy.replica(), kFloatSum};
  bench::MpiContestant theirs;
  const bool is_right = compare(ours, theirs);
  MPI_Finalize();
  if (!is_right) std::fputs("mpi_bench: some results were wrong\n", stderr);
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi_bench: %s\n", error.what());
  return 2;
}
