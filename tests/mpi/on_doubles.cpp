// One rank of MpiMirrored<Cuda> on the doubles, for mpi_test.sh. It prints how its scenario ended.
//   mpi_on_doubles single|multiple SCENARIO
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <exception>
#include <lockstep/cuda.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/interop/mpi.hpp>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "doubles/control.hpp"

namespace {

using namespace std::chrono_literals;
using Strategy = lockstep::MpiMirrored<lockstep::Cuda>;
using GpuReplica = lockstep::AnyReplica<lockstep::Cuda>;
using lockstep::detail::check;

void delay_stream() {
  check(cudaLaunchHostFunc(nullptr, [](void*) { std::this_thread::sleep_for(3s); }, nullptr), "delaying");
}

/// After one all-reduce, so that NCCL has connected.
auto warm_buffer(GpuReplica replica) {
  auto values = lockstep::allocate<float>(replica, 10);
  replica.all_reduce(values);
  replica.synchronize();
  if (replica.all_reduce(1) != replica.size() || replica.device().squared_norm(values) != 0) {
    throw std::runtime_error{"wrong sums"};
  }
  replica.barrier();
  return values;
}

/// Rank 1 throws while the others wait in an all-reduce that rank 0's stream is slow to reach.
void throws_while_gpus_wait(Strategy& strategy) {
  strategy.run([](GpuReplica replica) {
    auto values = warm_buffer(replica);
    if (replica.is_chief()) delay_stream();
    replica.all_reduce(values);
    if (replica.rank() == 1) {
      std::this_thread::sleep_for(200ms);  // so that the others have left the call on the host
      throw std::runtime_error{"out of coffee"};
    }
    replica.synchronize();
    std::printf("rank %d: synchronize returned\n", replica.rank());
  });
}

/// Rank 1's GPU is behind by more than the liveness limit.
void finalizes_before_its_gpu_ends(Strategy& strategy) {
  GpuReplica replica = strategy.replica();
  auto values = warm_buffer(replica);
  if (!replica.is_chief()) delay_stream();
  replica.all_reduce(values);
  if (replica.is_chief()) MPI_Finalize();
  replica.synchronize();
}

/// It is the watchdog that finds rank 1's fault, and that thread may have no right to call MPI.
void faults_outside_run(Strategy& strategy) {
  GpuReplica replica = strategy.replica();
  auto values = warm_buffer(replica);
  if (replica.rank() == 1) {
    check(cudaLaunchHostFunc(nullptr, [](void*) { std::this_thread::sleep_for(100ms); }, nullptr), "delaying");
    check(lockstep::doubles::enqueue_fault(nullptr), "faulting");
  }
  replica.all_reduce(values);
  std::this_thread::sleep_for(600ms);
  replica.synchronize();
}

bool is_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

void play(std::string_view scenario) {
  Strategy strategy{MPI_COMM_WORLD, {.liveness_timeout = 1.5s, .progress_timeout = 15s}};
  const int rank = strategy.replica().rank();
  try {
    if (scenario == "throws_while_gpus_wait") {
      throws_while_gpus_wait(strategy);
    } else if (scenario == "finalizes_before_its_gpu_ends") {
      finalizes_before_its_gpu_ends(strategy);
    } else if (scenario == "faults_outside_run") {
      faults_outside_run(strategy);
    } else {
      throw std::invalid_argument{"no such scenario"};
    }
    std::printf("rank %d: ok\n", rank);
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
    // The end of a strategy would spread the news too.
    if (scenario == "faults_outside_run") MPI_Barrier(MPI_COMM_WORLD);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, std::string_view{argv[1]} == "multiple" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                  &level);
  play(argv[2]);
  if (!is_finalized()) MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
