#include <cstdio>
#include <exception>
#include <lockstep/strategy/multi_worker_mirrored.hpp>

int main() try {
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  auto& replica = strategy.replica();
  std::printf("replica %d of %d: %d\n", replica.rank(), replica.size(), replica.all_reduce(replica.rank() + 1));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
