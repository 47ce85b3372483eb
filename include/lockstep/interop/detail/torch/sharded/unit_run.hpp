// How `run_unit` finds a module's unit, and the tensors in its result.
#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <cstddef>
#include <functional>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/interop/detail/torch/sharded/unit_plan.hpp>
#include <map>
#include <mutex>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Runs a unit's forward pass, and gives the tensors that it returned.
using UnitForward = FunctionRef<std::vector<torch::Tensor>()>;

/// The entries of one sharded module in the process's table of units. LibTorch's modules have no forward hooks, and no
/// room for a pointer to their wrapper.
class UnitRegistration {
 public:
  using Run = std::function<void(std::size_t unit, UnitForward)>;

  UnitRegistration(const std::vector<PlannedUnit>& plan, Run run) : run_{std::move(run)} {
    const std::scoped_lock lock{table().mutex};
    for (std::size_t unit = 0; unit < plan.size(); ++unit) table().units[plan[unit].module.get()] = {this, unit};
  }
  UnitRegistration(const UnitRegistration&) = delete;
  UnitRegistration& operator=(const UnitRegistration&) = delete;
  ~UnitRegistration() {
    const std::scoped_lock lock{table().mutex};
    std::erase_if(table().units, [this](const auto& entry) { return entry.second.owner == this; });
  }

  /// Only calls `forward`, unless `module` is a unit.
  static void run(const torch::nn::Module& module, UnitForward forward) {
    const Entry entry = find(module);
    entry.owner != nullptr ? entry.owner->run_(entry.unit, forward) : static_cast<void>(forward());
  }

 private:
  struct Entry {
    const UnitRegistration* owner = nullptr;
    std::size_t unit = 0;
  };

  struct Table {
    std::mutex mutex;
    std::map<const torch::nn::Module*, Entry> units;
  };

  [[nodiscard]] static Table& table() {
    static Table all;
    return all;
  }

  [[nodiscard]] static Entry find(const torch::nn::Module& module) {
    const std::scoped_lock lock{table().mutex};
    const auto found = table().units.find(&module);
    return found != table().units.end() ? found->second : Entry{};
  }

  Run run_;
};

template <class Result>
void collect_tensors([[maybe_unused]] const Result& result, [[maybe_unused]] std::vector<torch::Tensor>& tensors) {
  if constexpr (std::is_same_v<Result, torch::Tensor>) {
    tensors.push_back(result);
  } else if constexpr (requires { result.has_value(), *result; }) {
    if (result.has_value()) collect_tensors(*result, tensors);
  } else if constexpr (std::ranges::range<const Result>) {
    for (const auto& each : result) collect_tensors(each, tensors);
  } else if constexpr (requires { std::tuple_size<Result>::value; }) {
    std::apply([&](const auto&... each) { (collect_tensors(each, tensors), ...); }, result);
  } else {
    static_assert(std::is_arithmetic_v<Result>,
                  "lockstep: run_unit must find the tensors in its function's result; return a tensor, a number, or "
                  "tuples, ranges and optionals of those");
  }
}

}  // namespace lockstep::detail
