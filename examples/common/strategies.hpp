// Running a trainer on CPUs, under the strategy that the flags name.
#pragma once

#include <any>
#include <functional>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <type_traits>
#include <utility>
#include <vector>

#include "common/layout.hpp"

namespace common {

using Replica = lockstep::AnyReplica<lockstep::Cpu>;

/// `lockstep::with_strategy`, compiled once for all trainers. A program with one trainer calls that directly.
[[nodiscard]] std::vector<std::any> run_any(const Layout& layout, const std::function<std::any(Replica&)>& function);

/// Calls `function` on every replica of this process at once, and returns the results. In an elastic job, it does so
/// in each new group.
template <class Function, class Result = std::invoke_result_t<const Function&, Replica&>>
[[nodiscard]] std::vector<Result> run_replicas(const Layout& layout, const Function& function) {
  std::vector<Result> results;
  for (std::any& result : run_any(layout, function)) results.push_back(std::any_cast<Result>(std::move(result)));
  return results;
}

}  // namespace common
