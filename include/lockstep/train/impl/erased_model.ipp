// The bodies of train/detail/erased_model.hpp.
#pragma once

#include <array>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/erased_model.hpp>
#include <lockstep/train/detail/model/unit_gradients.hpp>
#include <lockstep/train/detail/model/unit_layout.hpp>
#include <lockstep/train/detail/model/unit_weights.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <map>
#include <string>
#include <utility>

namespace lockstep::detail {

/// The replica's place when all are listed host by host, in the order of the hosts' first ranks.
[[nodiscard]] inline std::size_t place_by_host(const ErasedReplica& replica) {
  std::map<std::size_t, std::size_t> first_ranks;
  for (std::size_t rank = 0; rank < replica.size(); ++rank) first_ranks.try_emplace(replica.computer_of(rank), rank);
  const auto key_of = [&](std::size_t rank) { return std::pair{first_ranks.at(replica.computer_of(rank)), rank}; };
  std::size_t place = 0;
  for (std::size_t rank = 0; rank < replica.size(); ++rank) place += key_of(rank) < key_of(replica.rank()) ? 1U : 0U;
  return place;
}

ErasedModel::ErasedModel(ModelDevices devices, Split split, const std::vector<ModelUnit>& units,
                         const ShardOptions& options, HostFormats formats)
    : units_{units}, within_{std::move(devices)}, keeps_weights_{options.keep_weights} {
  const Context* const context = within_.of_weights->replica().context();
  is_on_group_ = context != nullptr && context->job != nullptr;
  require_agreement(options);
  require_compressible(*within_.of_gradients, options.wire);
  form_groups(options.shards, split);
  const ErasedReplica& group = within_.of_weights->replica();
  layouts_ = lay_out_units(units_, group.rank(), group.size());
  weights_ = std::make_unique<UnitWeights>(*within_.of_weights, layouts_, options.keep_weights || group.size() == 1);
  gradients_ = std::make_unique<UnitGradients>(*within_.of_gradients, between_.of_gradients.get(), layouts_,
                                               options.wire, formats);
  plan_parts();
}

ErasedModel::~ErasedModel() = default;

void ErasedModel::require_agreement(const ShardOptions& options) const {
  const auto require = [&](std::span<const Setting> settings) {
    require_same(within_.of_weights->replica(), settings, Purpose::make_sharded_model, "ShardedModels",
                 "All need the same units and options.");
  };
  // The options come first, so that a long list of tensors cannot hide them.
  require(std::array<Setting, 6>{{{"number of units", units_.size()},
                                  {"type of the weights", name_of(within_.of_weights->type())},
                                  {"type of the gradients", name_of(within_.of_gradients->type())},
                                  {"keep_weights", options.keep_weights},
                                  {"wire", name_of(options.wire)},
                                  {"shards", static_cast<std::int64_t>(+options.shards)}}});
  std::vector<Setting> tensors;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    tensors.emplace_back(text("unit ", unit, " is tied"), units_[unit].is_tied);
    for (std::size_t index = 0; const NamedShape& tensor : units_[unit].tensors) {
      tensors.emplace_back(text("tensor ", index++, " of unit ", unit),
                           text(tensor.name, " ", shape_text(tensor.shape.values)));
    }
  }
  require(tensors);
}

void ErasedModel::form_groups(Count shards, Split split) {
  const ErasedReplica all = within_.of_weights->replica();
  const std::size_t count = shards.checked("the option shards", 0, all.size());
  if (count == 0 || count == all.size()) return;
  if (all.size() % count != 0)
    throw ConfigError{text("the option shards is ", count, ", which does not divide the ", all.size(), " replicas")};
  const std::size_t place = place_by_host(all);
  within_ = split(static_cast<int>(place / count), "shards");
  between_ = split(static_cast<int>(within_.of_weights->replica().rank()), "copies");
}

void ErasedModel::plan_parts() {
  for (std::size_t unit = 0, tensor = 0; unit < units_.size(); ++unit) {
    const UnitLayout& layout = layouts_[unit];
    std::vector<Part>& parts = parts_.emplace_back();
    for (std::size_t index = 0; index < units_[unit].tensors.size(); ++index) {
      const Shard own = layout.own_in(layout.tensor(index));
      const std::size_t in_share = own.count == 0 ? 0 : own.offset - layout.share.offset;
      parts.push_back(
          {.weights = within_.of_weights->subspan(weights_->memory().share(unit), in_share, own.count),
           .gradients = within_.of_gradients->subspan(gradients_->memory().share(unit), in_share, own.count),
           .tensor = tensor++,
           .offset = own.offset - layout.starts[index],
           .place = std::exchange(shard_size_, shard_size_ + own.count)});
    }
  }
}

void ErasedModel::initialise(Visit set) { change("initialise()", set); }

UnitLease ErasedModel::gather(Count unit) {
  const std::size_t index = checked(unit);
  gradients_->scatter_released();
  return weights_->gather(index);
}

UnitLease ErasedModel::gradients(Count unit) {
  const std::size_t index = checked(unit);
  is_reduced_ = false;
  return gradients_->open(index, !is_accumulating_);
}

void ErasedModel::accumulate(bool is_on) {
  const ElementType type = within_.of_gradients->type();
  if (is_on && type != ElementType::float32 && type != ElementType::float64) {
    throw ConfigError{text("only float and double gradients can be accumulated, and these are ", name_of(type),
                           ". Give the ShardedModel float as their type")};
  }
  is_accumulating_ = is_on;
}

void ErasedModel::reduce() {
  gradients_->reduce();
  is_accumulating_ = false;
  is_reduced_ = true;
}

void ErasedModel::apply(Visit update) {
  require_reduced("apply");
  change("apply()", update);
  is_reduced_ = false;
}

void ErasedModel::change(const char* call, Visit visit) {
  weights_->change(call, [&](std::size_t unit) {
    const CallbackScope scope{"the function that sets a ShardedModel's weights"};
    for (const Part& part : parts_[unit]) {
      if (part.weights.count != 0) visit(part);
    }
  });
}

std::vector<RawSpan> ErasedModel::gradients_for(const char* call) const {
  require_reduced(call);
  std::vector<RawSpan> shares;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    const std::size_t count = layouts_[unit].own_in({.count = layouts_[unit].starts.back()}).count;
    if (count != 0) shares.push_back({gradients_->memory().share(unit).data, count});
  }
  return shares;
}

std::size_t ErasedModel::checked(Count unit) const {
  if (unit < units_.size()) return unit;
  throw ConfigError{text("there is no unit ", static_cast<std::int64_t>(+unit), " in a ShardedModel of ", size())};
}

void ErasedModel::require_reduced(const char* call) const {
  if (!is_reduced_) throw ConfigError{text(call, " must follow the ShardedModel's reduce() in every step")};
}

Slice ErasedModel::slice() const {
  std::vector<Shard> runs;
  UpdatedWeights weights;
  std::size_t total = 0;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    const UnitLayout& layout = layouts_[unit];
    const Shard own = layout.own_in({.count = layout.starts.back()});
    runs.push_back({total + own.offset, own.count});
    total += layout.starts.back();
    for (std::size_t index = 0; const NamedShape& tensor : units_[unit].tensors) {
      if (const std::size_t count = layout.tensor(index++).count; count != 0)
        weights.named.emplace_back(tensor.name, count);
    }
  }
  Slice slice = Slice::runs({total}, runs);
  slice.weights_ = std::move(weights);
  return slice;
}

void ErasedModel::list_part(TensorList& tensors, std::string_view name, const ErasedTensor& part, Slice slice) {
  tensors.add(name, part, std::move(slice), true).listing().has_sharded_model = true;
}

TensorList& ErasedModel::add_weights(TensorList& tensors, ErasedTensor sample) {
  const UnitMemory& memory = weights_->memory();
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    for (std::size_t index = 0; index < parts_[unit].size(); ++index) {
      const auto& [name, shape] = units_[unit].tensors[index];
      if (memory.is_resident(unit)) {
        const Shard whole = layouts_[unit].tensor(index);
        sample.memory = WatchedSpan{within_.of_weights->subspan(memory.resident(unit), whole.offset, whole.count)};
        // Other groups may have other weights, and a `State` would overwrite replicated ones with the chief's. And an
        // elastic job must list a tensor in the same way when it has one shard as when it has more.
        const bool is_sliced = is_on_group_ || (!keeps_weights_ && !units_[unit].is_tied);
        tensors.add(name, sample, Slice::runs(shape, {{0, whole.count}}), is_sliced);
      } else {
        const Part& part = parts_[unit][index];
        sample.memory = WatchedSpan{part.weights};
        tensors.add(name, sample, Slice::runs(shape, {{part.offset, part.weights.count}}), true);
      }
    }
  }
  tensors.listing().has_sharded_model = true;
  tensors.listing().before_use.emplace_back([weights = weights_.get()] { weights->invalidate(); });
  return tensors;
}

TensorList& ErasedModel::add_state(TensorList& tensors, std::string_view prefix, const ErasedTensor& values) const {
  const RawSpan given = values.memory.given();
  if (given.count != shard_size_) {
    throw ConfigError{text("the optimiser state ", in_quotes(prefix), " was given ", counted(given.count, "element"),
                           ", but the model's shard_size() is ", shard_size_)};
  }
  ErasedTensor piece = values;
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    for (std::size_t index = 0; const Part& part : parts_[unit]) {
      const auto& [name, shape] = units_[unit].tensors[index++];
      piece.memory = WatchedSpan{{given.data + (part.place * (bits_of(values.dtype) / 8)), part.weights.count}};
      tensors.add(text(prefix, name), piece, Slice::runs(shape, {{part.offset, part.weights.count}}), true);
    }
  }
  tensors.listing().before_use.emplace_back(
      [memory = values.memory] { require_unmoved({&memory, 1}, 0, "the optimiser state"); });
  return tensors;
}

}  // namespace lockstep::detail
