// One worker of cluster_bench. It prints when its first collective ended and, with --until-failure, when and with what
// a later one threw; or with --elastic, when it first committed and when it trained on in the next group.
// With --form-elastic, that first collective is an elastic group's, of all the workers.
// Times are nanoseconds of CLOCK_MONOTONIC, which the driver reads too.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/train/commits.hpp>
#include <stdexcept>
#include <string_view>

namespace {

using Strategy = lockstep::MultiWorkerMirrored<lockstep::Cpu>;

void report(const char* event, const char* detail = "") {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%s %lld %s\n", event, static_cast<long long>(now.count()), detail);
  std::fflush(stdout);
}

void count_replicas(Strategy::replica_type& replica) {
  if (replica.all_reduce(1) != replica.size()) throw std::runtime_error{"the sum is wrong"};
}

void work_until_failure(Strategy::replica_type& replica) {
  try {
    for (;;) count_replicas(replica);
  } catch (const lockstep::PeerLost& error) {
    report("lost", error.what());
  }
}

void train_elastically(Strategy::replica_type& replica) {
  auto weights = lockstep::allocate<float>(replica, std::size_t{4} << 20U);
  lockstep::Commits commits{{replica, lockstep::TensorList{}.replicated("weights", weights)}};
  const auto resumed = commits.resume();
  if (resumed && weights[0] != static_cast<float>(resumed->step)) throw std::runtime_error{"the state is wrong"};
  for (std::uint64_t step = resumed ? resumed->step + 1 : 1;; ++step) {
    weights[0] += 1;
    replica.all_reduce(weights, lockstep::max);
    if (resumed) return report("resumed");
    if (step % 3 == 0) commits.commit(step);
    if (step == 3) report("reduced");
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc > 1 && std::string_view{argv[1]} == "--elastic") {
      lockstep::ElasticMirrored<lockstep::Cpu>{lockstep::Cluster::from_env()}.run(train_elastically);
      return 0;
    }
    if (argc > 1 && std::string_view{argv[1]} == "--form-elastic") {
      const auto cluster = lockstep::Cluster::from_env();
      lockstep::ElasticMirrored<lockstep::Cpu>{cluster, {.min_workers = cluster.size()}}.run([](auto& replica) {
        count_replicas(replica);
        report("reduced");
      });
      return 0;
    }
    Strategy strategy{lockstep::Cluster::from_env()};
    count_replicas(strategy.replica());
    report("reduced");
    if (argc > 1 && std::string_view{argv[1]} == "--until-failure") work_until_failure(strategy.replica());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
