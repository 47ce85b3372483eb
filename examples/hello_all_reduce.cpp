// The smallest lockstep program. Start it with mpirun, srun or torchrun, or once for each worker in TF_CONFIG.
#include <cstdio>
#include <exception>
#include <lockstep/lockstep.hpp>
#include <vector>

int main() {
  try {
    const auto cluster = lockstep::Cluster::from_env();
    lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{cluster};
    if (cluster.role() == lockstep::Role::parameter_server) return 0;  // it has said that it is not needed
    auto& replica = strategy.replica();

    const int mine = replica.rank() + 1;
    std::vector<int> values{mine, 10 * mine, 100 * mine};
    replica.all_reduce(values);  // every replica now holds the sums

    std::printf("replica %d of %d: %d %d %d\n", replica.rank(), replica.size(), values[0], values[1], values[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
