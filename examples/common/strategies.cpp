#include "common/strategies.hpp"

#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/with_strategy.hpp>

namespace common {

std::vector<std::any> run_any(const Layout& layout, const std::function<std::any(Replica&)>& function) {
  const lockstep::Options options{.replicas = layout.replicas};
  if (!layout.elastic) return lockstep::with_strategy<lockstep::Cpu>(layout.distribute, function, options);
  lockstep::ElasticMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env(), {}, options};
  return strategy.run([&](auto& own) {
    Replica replica{own};
    return function(replica);
  });
}

}  // namespace common
