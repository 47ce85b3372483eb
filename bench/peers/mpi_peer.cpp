// Times MPI's collectives. It is built as mpi_peer for the system's Open MPI, and as open_mpi_peer and mpich_peer.
#include <mpi.h>

#include <exception>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/binding.hpp"
#include "peers/mpi_contestant.hpp"
#include "peers/peer.hpp"
#include "peers/steps.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3 || (arguments[0] != "bound" && arguments[0] != "unbound") ||
      (arguments[1] != "blocks" && arguments[1] != "counts")) {
    throw std::runtime_error{
        "usage: mpirun --bind-to none -n RANKS mpi_peer bound|unbound blocks|counts "
        "CALL...|--step STEPS SIZE..."};
  }
  MPI_Init(&argc, &argv);
  bench::MpiContestant mpi{arguments[1] == "blocks"};
  // Bound here and not by mpirun, so that both libraries get the same cores on any machine and under taskset.
  if (arguments[0] == "bound") bench::Cores{}.bind_this_thread(mpi.rank());
  int status = 0;
  if (arguments[2] == "--step") {
    bench::run_steps(mpi, bench::StepTask::parse(std::span{arguments}.subspan(3)));
  } else {
    status = bench::run_peer(mpi, std::span{arguments}.subspan(2));
  }
  MPI_Finalize();
  return status;
} catch (const std::exception& error) {
  std::cerr << "mpi_peer: " << error.what() << '\n';
  return 2;
}
