// Cutting a module's parameters into the units of a sharded model.
#pragma once

#include <torch/nn/module.h>
#include <torch/types.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/torch/inventory.hpp>
#include <lockstep/train/model_units.hpp>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The number of the unit that has what no other has alone. Its module is the whole one.
inline constexpr std::size_t kRootUnit = 0;

struct PlannedUnit {
  std::string name;
  std::shared_ptr<const torch::nn::Module> module;
  std::vector<ModuleTensor> parameters{};
};

/// Whether `pattern`, from the option `units`, stands for the submodule `path`.
[[nodiscard]] inline bool names_unit(std::string_view pattern, std::string_view path) {
  if (pattern != "*" && !pattern.ends_with(".*")) return pattern == path;
  pattern.remove_suffix(1);
  return path.starts_with(pattern) && path.find('.', pattern.size()) == std::string_view::npos;
}

/// The root, and the submodules that `patterns` name in the order of their registration.
[[nodiscard]] inline std::vector<PlannedUnit> find_units(const torch::nn::Module& root,
                                                         const std::vector<std::string>& patterns) {
  const auto modules = root.named_modules({}, false);
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(modules, [&](const auto& each) { return names_unit(pattern, each.key()); })) continue;
    throw ConfigError{text("the option units has ", in_quotes(pattern, 200),
                           ", which is no submodule; spell it as named_modules() does")};
  }
  std::vector<PlannedUnit> units{{"", {root.weak_from_this().lock(), &root}}};  // it need not have an owner
  for (const auto& each : modules) {
    const auto is_named = [&](const std::string& pattern) { return names_unit(pattern, each.key()); };
    const auto is_known = [&](const PlannedUnit& unit) { return unit.module == each.value(); };
    if (std::ranges::none_of(patterns, is_named) || std::ranges::any_of(units, is_known)) continue;
    if (is_under(each.key(), units.back().name)) {
      throw ConfigError{text("the unit ", in_quotes(each.key(), 200), " is inside the unit ",
                             in_quotes(units.back().name, 200), "; name only one of them in the option units")};
    }
    units.push_back({each.key(), each.value()});
  }
  return units;
}

/// @throws ConfigError unless `parameters` can lie end to end in the memory of `device`.
inline void require_shardable(std::vector<ModuleTensor> parameters, torch::Device device) {
  if (parameters.empty()) throw ConfigError{"the module has no parameters to shard"};
  const ModuleTensor& first = parameters.front();
  for (const auto& [name, tensor] : parameters) {
    const torch::ScalarType type = tensor.scalar_type();
    const bool is_float =
        type == torch::kFloat || type == torch::kDouble || type == torch::kHalf || type == torch::kBFloat16;
    if (is_float && type == first.tensor.scalar_type() && tensor.device() == device) continue;
    throw ConfigError{text("the parameter ", in_quotes(name, 200), " is of type ", c10::toString(type), " on ",
                           tensor.device().str(), ", but a sharded module's must all be on ", device.str(),
                           ", and all Float, all Double, all Half or all BFloat16")};
  }
  std::erase_if(parameters, [](const ModuleTensor& each) { return each.tensor.numel() == 0; });
  const auto start_of = [](const ModuleTensor& each) { return static_cast<const char*>(each.tensor.const_data_ptr()); };
  std::ranges::sort(parameters, {}, start_of);
  const auto shared = std::ranges::adjacent_find(parameters, [&](const ModuleTensor& one, const ModuleTensor& next) {
    return one.tensor.is_alias_of(next.tensor) && start_of(next) < start_of(one) + one.tensor.nbytes();
  });
  if (shared == parameters.end()) return;
  throw ConfigError{text("the parameters ", in_quotes(shared[0].name, 200), " and ", in_quotes(shared[1].name, 200),
                         " share memory, which their shards would not; to tie them, use one tensor for both")};
}

/// The root, and each named submodule that has parameters of its own. One that is tied is there once, by its first
/// name.
/// @throws ConfigError as the two above do.
[[nodiscard]] inline std::vector<PlannedUnit> plan_units(const torch::nn::Module& root,
                                                         const std::vector<std::string>& patterns,
                                                         torch::Device device) {
  std::vector<PlannedUnit> units = find_units(root, patterns);
  std::vector<std::pair<std::string, std::size_t>> paths;  // a module may be registered in several places
  for (const auto& each : root.named_modules({}, false)) {
    const auto unit = std::ranges::find(units, each.value(), &PlannedUnit::module);
    if (unit != units.end()) paths.emplace_back(each.key(), unit - units.begin());
  }
  std::vector<ModuleTensor> parameters;
  std::map<const void*, std::size_t> owners;
  for (const auto& each : root.named_parameters()) {
    if (!each.value().defined()) continue;
    const auto path = std::ranges::find_if(paths, [&](const auto& one) { return is_under(each.key(), one.first); });
    const std::size_t unit = path != paths.end() ? path->second : kRootUnit;
    const auto [owner, is_new] = owners.try_emplace(each.value().unsafeGetTensorImpl(), unit);
    if (is_new) parameters.push_back({each.key(), each.value()});
    if (owner->second != unit) owner->second = kRootUnit;
  }
  require_shardable(parameters, device);
  for (const ModuleTensor& each : parameters)
    units[owners.at(each.tensor.unsafeGetTensorImpl())].parameters.push_back(each);
  std::erase_if(units, [](const PlannedUnit& unit) { return !unit.name.empty() && unit.parameters.empty(); });
  return units;
}

/// The root is tied, since a pass uses it before, between and after the others.
[[nodiscard]] inline std::vector<ModelUnit> model_units_of(const std::vector<PlannedUnit>& plan) {
  std::vector<ModelUnit> units(plan.size());
  units[kRootUnit].is_tied = true;
  for (std::size_t unit = 0; unit < plan.size(); ++unit) {
    for (const auto& [name, tensor] : plan[unit].parameters)
      units[unit].tensors.push_back({name, tensor.sizes().vec()});
  }
  return units;
}

}  // namespace lockstep::detail
