// Choosing a strategy by its name at run time.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <string>
#include <string_view>
#include <type_traits>

namespace lockstep {

/// Makes the strategy called `name`, runs `function(AnyReplica<D>&)` on its replicas, and returns what `run` returns.
/// "single" is `OneDevice`, "mirror" is `Mirrored`, "multi" is `MultiWorkerMirrored`, and "elastic" is
/// `ElasticMirrored`, the last two on `Cluster::from_env()`.
/// @throws ConfigError for any other name, and whatever the strategy throws.
template <Device D, class F>
auto with_strategy(std::string_view name, F&& function, const Options& options = {}) {
  static_assert(std::is_invocable_v<F&, AnyReplica<D>&>,
                "lockstep: with_strategy calls its function once for each replica, with a lockstep::AnyReplica<D>&");
  const auto erased = [&function](auto& replica) {
    AnyReplica<D> any{replica};
    return function(any);
  };
  const std::string choice = detail::lowered(detail::trimmed(name));
  if (choice == "single") return OneDevice<D>{options}.run(erased);
  if (choice == "mirror") return Mirrored<D>{options}.run(erased);
  if (choice == "multi") return MultiWorkerMirrored<D>{Cluster::from_env(), options}.run(erased);
  if (choice == "elastic") return ElasticMirrored<D>{Cluster::from_env(), options}.run(erased);
  throw ConfigError{
      detail::text("there is no strategy ", detail::in_quotes(name), "; choose single, mirror, multi or elastic")};
}

}  // namespace lockstep
