// A module's units, on the memory of a sharded model.
#pragma once

#include <torch/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/float16.hpp>
#include <lockstep/interop/detail/torch/order_digest.hpp>
#include <lockstep/interop/detail/torch/place.hpp>
#include <lockstep/interop/detail/torch/sharded/parameter.hpp>
#include <lockstep/interop/detail/torch/sharded/unit_plan.hpp>
#include <lockstep/train/detail/erased_model.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Collective: a `ShardedModel` for the parameters of `plan`, whatever their type.
template <Device D>
[[nodiscard]] std::shared_ptr<ErasedModel> make_erased_model(AnyReplica<D>& replica,
                                                             const std::vector<PlannedUnit>& plan,
                                                             const ShardOptions& options) {
  const auto make = [&]<class T, class Gradient>(T /*weight*/, Gradient /*gradient*/) {
    const auto model = std::make_shared<ShardedModel<T, D, Gradient>>(replica, model_units_of(plan), options);
    return std::shared_ptr<ErasedModel>{model, &erased_model_of(*model)};
  };
  const torch::ScalarType type = plan.back().parameters.front().tensor.scalar_type();
  if (type == torch::kDouble) return make(0.0, 0.0);
  if (type == torch::kHalf) return make(fp16{}, 0.0F);
  return type == torch::kBFloat16 ? make(bf16{}, 0.0F) : make(0.0F, 0.0F);
}

/// Lends a `ShardedModel`'s weights to a module's parameters, and takes their gradients: at any time those of the root,
/// and of one other unit.
class ShardedUnits {
 public:
  /// Collective. Each replica keeps its shard of the values that the parameters have.
  template <Device D>
  ShardedUnits(AnyReplica<D>& replica, std::shared_ptr<ErasedModel> model, const std::vector<PlannedUnit>& plan)
      : model_{std::move(model)}, bridge_{torch_device_of(replica)}, order_{replica}, is_opened_(plan.size()) {
    for (const PlannedUnit& unit : plan) starts_.push_back(starts_.back() + unit.parameters.size());
    std::vector<ErasedModel::Part> parts(starts_.back());
    model_->initialise([&](const ErasedModel::Part& part) { parts[part.tensor] = part; });
    bridge_.leave();
    for (const PlannedUnit& unit : plan) {
      for (const ModuleTensor& each : unit.parameters) parameters_.emplace_back(each, parts[parameters_.size()]);
    }
  }

  [[nodiscard]] const ErasedModel& model() const noexcept { return *model_; }

  [[nodiscard]] std::uint64_t order_digest() const noexcept { return order_.value(); }

  /// Unit by unit.
  [[nodiscard]] const std::deque<ShardedParameter>& parameters() const noexcept { return parameters_; }

  /// Collective, while nothing is gathered: what is gathered from now on has the shards' present values.
  void refresh() {
    order_.record();
    bridge_.enter();
    model_->initialise([](const ErasedModel::Part& /*part*/) {});
  }

  /// Collective: gives `unit` its weights, in the place of any other but the root.
  void gather(std::size_t unit) {
    Held& held = weights_[slot_of(unit)];
    if (held.unit == unit) return;
    release(held.unit);
    bridge_.enter();
    held = {unit, model_->gather(unit)};
    bridge_.leave();
    for (std::size_t index = 0; ShardedParameter & each : of(unit)) each.lend(held.lease.tensor(index++).data);
  }

  /// Nothing happens unless `unit` is gathered.
  void release(std::optional<std::size_t> unit) {
    if (!unit || weights_[slot_of(*unit)].unit != unit) return;
    for (const ShardedParameter& each : of(*unit)) each.withdraw();
    weights_[slot_of(*unit)] = {};
  }

  void take_checksums(std::size_t unit) {
    for (ShardedParameter& each : of(unit)) each.take_checksum();
  }

  void require_unwritten(std::size_t unit) {
    for (ShardedParameter& each : of(unit)) each.require_unwritten();
  }

  /// Collective.
  void begin_pass() {
    for (ShardedParameter& each : parameters_) each.begin_pass();
    model_->accumulate(true);  // a pass may come to a unit more than once
    open(kRootUnit);
  }

  /// Collective: makes room for the gradients of `unit`, and starts summing those of the one before.
  void open(std::size_t unit) {
    Held& held = gradients_[slot_of(unit)];
    if (held.unit == unit) return;
    held = {};
    order_.record();
    bridge_.enter();
    held = {unit, model_->gradients(unit)};
    bridge_.leave();
    is_opened_[unit] = true;
  }

  /// Collective: takes the gradient of the parameter `index` of `unit`.
  void add_gradient(std::size_t unit, std::size_t index, double factor) {
    open(unit);
    parameters_[starts_[unit] + index].add_gradient_to(gradients_[slot_of(unit)].lease.tensor(index).data, factor);
  }

  /// Collective: releases all, and sums the gradients. A unit that the pass did not come to has zeroes.
  void reduce() {
    release_all();
    for (std::size_t unit = is_opened_.size(); unit-- > 0;) {
      if (!is_opened_[unit]) open(unit);
    }
    is_opened_.assign(is_opened_.size(), false);
    gradients_ = {};
    bridge_.enter();
    model_->reduce();
    bridge_.leave();
  }

  /// `is_used` tells for each parameter whether any replica gave it a gradient.
  void end_pass(const std::vector<std::uint8_t>& is_used) {
    for (std::size_t index = 0; ShardedParameter & each : parameters_) each.end_pass(is_used[index++] != 0);
  }

  /// Collective: gives each parameter all its values, in memory of its own.
  void unshard() {
    release_all();
    refresh();
    for (std::size_t unit = 0; unit < is_opened_.size(); ++unit) {
      bridge_.enter();
      const UnitLease lease = model_->gather(unit);
      bridge_.leave();
      for (std::size_t index = 0; ShardedParameter & each : of(unit)) each.unshard(lease.tensor(index++).data);
    }
    refresh();  // which waits for what was gathered ahead
  }

 private:
  struct Held {
    std::optional<std::size_t> unit;
    UnitLease lease;
  };

  [[nodiscard]] static std::size_t slot_of(std::size_t unit) noexcept { return unit == kRootUnit ? 0 : 1; }

  [[nodiscard]] std::ranges::subrange<std::deque<ShardedParameter>::iterator> of(std::size_t unit) {
    const auto at = [&](std::size_t index) { return parameters_.begin() + static_cast<std::ptrdiff_t>(index); };
    return {at(starts_[unit]), at(starts_[unit + 1])};
  }

  void release_all() {
    for (const Held& held : weights_) release(held.unit);
  }

  std::shared_ptr<ErasedModel> model_;  // first, since all below refer to its memory
  DefaultStreamBridge bridge_;
  OrderDigest order_;
  std::deque<ShardedParameter> parameters_;
  std::vector<std::size_t> starts_{0};  // of each unit's parameters
  std::array<Held, 2> weights_;
  std::array<Held, 2> gradients_;
  std::vector<bool> is_opened_;  // in this pass
};

}  // namespace lockstep::detail
