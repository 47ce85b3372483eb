// A trainer that uses the parts of data/ and train/, to be run under two strategies.
#pragma once

#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <string>
#include <vector>

namespace lockstep::test {

/// Fits a line in two sittings, with a checkpoint in `folder` between them. Returns the slope, the offset, and then
/// other numbers that depend on every collective.
[[nodiscard]] std::vector<double> fit_line(AnyReplica<Cpu> replica, const std::string& folder);

/// The sum of `rank + 1` over the replicas, sent as int8 with a little noise that the wire loses.
[[nodiscard]] float compressed_sum(AnyReplica<Cpu> replica);

}  // namespace lockstep::test
