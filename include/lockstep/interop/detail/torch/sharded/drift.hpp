// Checking that the copies of a sharded module are the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/interop/detail/torch/elements.hpp>
#include <lockstep/interop/detail/torch/sharded/element_wise.hpp>
#include <lockstep/interop/detail/torch/sharded/units.hpp>
#include <lockstep/interop/detail/torch/wrapped_module.hpp>
#include <map>
#include <vector>

namespace lockstep::detail {

/// Collective: for each of `values`, the ranks on which it is not that of the first replica with the same `shard`.
template <Device D>
[[nodiscard]] std::vector<std::vector<int>> differing_copies(AnyReplica<D>& replica, std::size_t shard,
                                                             std::vector<std::uint64_t> values) {
  std::vector<std::vector<int>> ranks(values.size());
  values.push_back(shard);
  const std::vector<std::uint64_t> all = replica.all_gather(values);
  std::map<std::uint64_t, std::size_t> firsts;
  for (std::size_t row = 0; row < all.size(); row += values.size()) {
    const std::size_t first = firsts.try_emplace(all[row + ranks.size()], row).first->second;
    for (std::size_t index = 0; index < ranks.size(); ++index) {
      if (all[row + index] != all[first + index]) ranks[index].push_back(static_cast<int>(row / values.size()));
    }
  }
  return ranks;
}

/// Collective. @throws Drift on all replicas, if two that have the same shard have other values in it.
template <Device D>
void require_same_copies(AnyReplica<D>& replica, const ShardedUnits& units) {
  std::vector<std::uint64_t> checksums;
  for (const ShardedParameter& each : units.parameters())
    checksums.push_back(checksum_of(ElementWise::unflagged(each.shard())));
  const std::size_t shard = units.model().shard();
  if (differing_copies(replica, shard, {digest_of(checksums)}).front().empty()) return;
  Differences differences;
  for (std::size_t index = 0; const std::vector<int>& ranks : differing_copies(replica, shard, checksums)) {
    const ShardedParameter& parameter = units.parameters()[index++];
    if (!ranks.empty()) differences.add(parameter.name(), "is not the first copy's on " + name_replicas(ranks));
  }
  throw drift_error(differences);
}

}  // namespace lockstep::detail
