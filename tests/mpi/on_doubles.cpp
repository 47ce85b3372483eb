// One rank of MpiMirrored<Cuda> on the doubles, for mpi_test.sh. Rank 1 throws while the others wait for their GPUs,
// in an all-reduce that rank 0's stream is slow to reach. Each prints what `synchronize` did, and how `run` ended.
//   mpi_on_doubles single|multiple
#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <exception>
#include <lockstep/cuda/fleet.hpp>
#include <lockstep/interop/mpi.hpp>
#include <stdexcept>
#include <string_view>
#include <thread>

namespace {

void work(lockstep::AnyReplica<lockstep::Cuda> replica) {
  auto values = lockstep::allocate<float>(replica, 10);
  replica.all_reduce(values);
  if (replica.all_reduce(1) != replica.size() || replica.device().squared_norm(values) != 0) {
    throw std::runtime_error{"wrong sums"};
  }
  replica.barrier();
  const auto slow_kernel = [](void*) { std::this_thread::sleep_for(std::chrono::seconds{3}); };
  if (replica.is_chief()) lockstep::detail::check(cudaLaunchHostFunc(nullptr, slow_kernel, nullptr), "delaying");
  replica.all_reduce(values);
  if (replica.rank() == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds{200});  // so that the others have left the call on the host
    throw std::runtime_error{"out of coffee"};
  }
  replica.synchronize();
  std::printf("rank %d: synchronize returned\n", replica.rank());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, std::string_view{argv[1]} == "multiple" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                  &level);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  try {
    lockstep::MpiMirrored<lockstep::Cuda>{MPI_COMM_WORLD}.run(work);
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
  }
  MPI_Finalize();
  return 0;
}
