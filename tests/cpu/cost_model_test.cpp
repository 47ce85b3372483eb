#include <doctest/doctest.h>

#include <cstddef>
#include <lockstep/collectives/cost_model.hpp>
#include <lockstep/collectives/tuning.hpp>

namespace lockstep::detail {

TEST_CASE("the cost model gives each algorithm the sizes and host counts that suit it") {
  const auto on_network = [](std::size_t hosts, std::size_t bytes) {
    return CostModel{hosts, 0, Algorithm::automatic}.reduction(bytes);
  };
  CHECK(on_network(2, 8) == InterHostPlan{Route::pairwise, true});
  CHECK(on_network(4, 8) == InterHostPlan{Route::pairwise, true});
  CHECK(on_network(4, kMiB) == InterHostPlan{Route::pairwise, false});
  CHECK(on_network(100, 8) == InterHostPlan{Route::logarithmic, true});
  CHECK(on_network(100, 64 * kKiB) == InterHostPlan{Route::logarithmic, false});
  CHECK(on_network(100, 64 * kMiB) == InterHostPlan{Route::pairwise, false});
  CHECK(CostModel{8, 2, Algorithm::automatic}.reduction(8).route == Route::star);
  CHECK(CostModel{100, 0, Algorithm::automatic}.spreading(64) == Route::logarithmic);
  CHECK(CostModel{100, 0, Algorithm::automatic}.spreading(kMiB) == Route::pairwise);
}

TEST_CASE("a job never mixes stars with logarithmic rounds, and those always fit their memory") {
  for (const Algorithm forced :
       {Algorithm::automatic, Algorithm::one_shot, Algorithm::two_shot, Algorithm::logarithmic, Algorithm::star}) {
    for (const std::size_t hosts : {2U, 3U, 8U, 65U, 1024U, 5000U}) {
      for (const std::size_t cores : {0U, 1U, 2U, 64U}) {
        const CostModel model{hosts, cores, forced};
        for (std::size_t bytes = 0; bytes < std::size_t{1} << 40U; bytes = (3 * bytes) + 4) {
          const InterHostPlan plan = model.reduction(bytes);
          CHECK((plan.route == Route::pairwise || plan.route == model.other_route()));
          CHECK((model.spreading(bytes) == Route::pairwise || model.spreading(bytes) == model.other_route()));
          const std::size_t block = plan.is_one_shot ? bytes : round_up(divide_up(bytes, hosts), 256);
          if (plan.route == Route::logarithmic) CHECK(hosts * block <= kLogarithmicBytes);
        }
      }
    }
  }
}

TEST_CASE("hosts on different machines agree on the stream between them, whatever each has in replicas and cores") {
  for (const std::size_t hosts : {2U, 3U, 20U}) {
    const Tuning roomy = tune({.members = 1, .hosts = hosts});
    const Tuning crowded = tune({.members = 9, .hosts = hosts, .crowded = true});
    for (const auto value : {&Tuning::inter_broadcast, &Tuning::inter_chunk, &Tuning::inter_lag, &Tuning::coded_lag,
                             &Tuning::sockets, &Tuning::window}) {
      CHECK(roomy.*value == crowded.*value);
    }
  }
}

TEST_CASE("a host on a network has four connections or more, and under one kernel one to each other") {
  CHECK(tune({.hosts = 2}).sockets == 4);
  CHECK(tune({.hosts = 3}).sockets == 2);
  CHECK(tune({.hosts = 9}).sockets == 1);
  CHECK(tune({.hosts = 2, .common_cores = 2}).sockets == 1);
  CHECK(tune({.hosts = 9, .sockets = 3}).sockets == 3);
}

}  // namespace lockstep::detail
