// Times MpiMirrored's all-reduce and all-gather beside MPI's, in turns, on the same ranks and buffers.
//   mpirun -n 2 mpi_bench
#include <mpi.h>

#include <array>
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
constexpr std::array kSizes{8U, 1U << 10U, 16U << 10U, 64U << 10U, 256U << 10U, 1U << 20U, 4U << 20U, 64U << 20U};
constexpr bench::Collective kAllGather{"all_gather", bench::Kind::all_gather};

struct OverMpi final : bench::ReplicaContestant<Strategy::replica_type> {
  using ReplicaContestant::ReplicaContestant;

  void all_reduce(std::span<std::byte> buffer) override {
    replica().all_reduce(std::span{reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)});
  }
  void all_gather(std::span<std::byte> buffer) override { replica().all_gather_in_place(buffer); }
};

/// Returns whether all results were right.
bool compare(bench::Contestant& ours, bench::Contestant& theirs, const char* title, const bench::Collective& collective,
             bench::Bytes memory) {
  const bench::DistanceProbe probe{theirs};
  bool is_right = true;
  if (ours.rank() == 0) {
    std::printf("%s\n%10s %18s %16s %9s %9s\n", title, "bytes", "MPI, us", "MpiMirrored, us", "speed-up", "ping, ns");
  }
  for (const std::size_t bytes : kSizes) {
    std::vector<double> pings;
    const auto time = [&](bench::Contestant& contestant) {
      const auto call = bench::Call::of(collective, kFloatSum, ours.size(), bytes);
      const auto result = bench::measure(contestant, probe, call, memory.first(call.bytes), {.large_batches = 3});
      is_right = is_right && result.wrong == 0;
      pings.push_back(result.ping_after_ns.value_or(0));
      return result.timing.microseconds;
    };
    std::vector<double> our_times(kRounds);
    std::vector<double> their_times(kRounds);
    std::vector<double> ratios(kRounds);  // within a round, since the cores may move between rounds
    for (std::size_t round = 0; round < kRounds; ++round) {
      their_times[round] = time(theirs);
      our_times[round] = time(ours);
      ratios[round] = their_times[round] / our_times[round];
    }
    if (ours.rank() != 0) continue;
    std::printf("%10zu %18.2f %16.2f %8.2fx %9.0f\n", bytes, bench::median(their_times), bench::median(our_times),
                bench::median(ratios), bench::median(pings));
  }
  return is_right;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  Strategy strategy{MPI_COMM_WORLD};
  OverMpi ours{strategy.replica(), kFloatSum};
  bench::MpiContestant theirs;
  std::vector<std::byte> own(kSizes.back());
  auto allocated = lockstep::allocate<std::byte>(strategy.replica(), own.size());
  bool is_right = compare(ours, theirs, "All-reduce", bench::kAllReduce, own);
  is_right &= compare(ours, theirs, "All-gather", kAllGather, own);
  is_right &= compare(ours, theirs, "All-gather of memory from allocate", kAllGather, allocated);
  MPI_Finalize();
  if (!is_right) std::fputs("mpi_bench: some results were wrong\n", stderr);
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi_bench: %s\n", error.what());
  return 2;
}
