// The bodies of train/detail/erased_local_steps.hpp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/erased_local_steps.hpp>
#include <lockstep/train/detail/local_steps/outer_loop.hpp>
#include <lockstep/train/detail/local_steps/sparse_coder.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <span>
#include <string_view>
#include <utility>

namespace lockstep::detail {

int island_of(const ErasedReplica& replica, const LocalStepsOptions& options) {
  const std::array settings{Setting{"every", static_cast<std::int64_t>(options.every)},
                            Setting{"fragments", static_cast<std::int64_t>(options.fragments)},
                            Setting{"wire", name_of(options.wire)},
                            Setting{"learning_rate", options.learning_rate},
                            Setting{"momentum", options.momentum},
                            Setting{"sparsity", static_cast<std::int64_t>(options.sparsity)},
                            Setting{"has the option island", options.island.has_value()},
                            Setting{"send_first_weights", options.send_first_weights}};
  require_same(replica, settings, Purpose::local_steps, "options for LocalSteps",
               "Start all workers with the same program and flags.");
  static_cast<void>(options.every.checked("the option every", 1, INT32_MAX));
  static_cast<void>(options.fragments.checked("the option fragments", 1, INT32_MAX));
  static_cast<void>(options.sparsity.checked("the option sparsity", 1, SparseCoder::kChunk));
  require_known(options.wire);
  // By their bits, which put NaN and negative numbers out of range under -ffast-math too.
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  if (bits(options.learning_rate) == 0 || bits(options.learning_rate) > bits(2))
    throw ConfigError{text("the option learning_rate is ", settings[3].value, ", but must be above 0 and at most 2")};
  if (bits(options.momentum) >= bits(1))
    throw ConfigError{text("the option momentum is ", settings[4].value, ", but must be from 0 to below 1")};
  if (options.island) return *options.island;
  return replica.can_exchange() ? static_cast<int>(replica.context()->communicator->host_of(replica.rank())) : 0;
}

TensorList ErasedLocalSteps::on_islands(const ErasedReplica& replica, const ErasedReplica& island, TensorList weights) {
  if (local_steps_of(replica.context()) != nullptr)
    throw ConfigError{"this replica has a LocalSteps already; list all the weights in one"};
  weights.listing().islands =
      replica.gather(island.gather(replica.rank(), Purpose::local_steps).front(), Purpose::local_steps);
  return weights;
}

ErasedLocalSteps::ErasedLocalSteps(const State& weights, const ErasedReplica& island, const LocalStepsOptions& options,
                                   const LocalStepsSupport& support) {
  const Listing& listing = weights.core_->listing;
  const auto refuse = [](const std::string& name, std::string_view reason) {
    throw ConfigError{
        text("LocalSteps takes weights of float that each island has all of, but ", name_in_quotes(name), " ", reason)};
  };
  if (!listing.own.empty()) refuse(listing.own.begin()->first, "is own bytes");
  for (const auto& [name, tensor] : listing.tensors) {
    if (tensor.is_sliced && !tensor.is_in_each_island)
      refuse(name, "is sliced across islands. Shard it on the group from split_by_island");
    if (tensor.dtype != dtype_of<float>()) refuse(name, text("holds ", tensor.dtype));
  }
  if (FlatWeights{weights.core_}.size() == 0) throw ConfigError{"LocalSteps was given no weights"};
  if (options.send_first_weights) weights.send_chiefs_tensors();
  loop_ = std::make_unique<OuterLoop>(weights.core_, island, options, support);
}

ErasedLocalSteps::~ErasedLocalSteps() = default;

void ErasedLocalSteps::step(Count examples) { loop_->step(examples.checked("the number of examples", 0, INT32_MAX)); }

void ErasedLocalSteps::finish() { loop_->finish(); }

TensorList ErasedLocalSteps::added_to(TensorList tensors) {
  tensors.listing().islands = loop_->islands();
  tensors.listing().may_islands_differ = true;
  for (std::size_t place = 0; const auto& entry : loop_->listing().tensors) {
    const ListedTensor& weights = entry.second;
    const auto add = [&](std::string_view prefix, std::span<float> all) {
      auto part = all.subspan(place, weights.layout.held);
      tensors.add(text(prefix, entry.first), TensorList::erased<std::span<float>>(part), Slice{weights.layout},
                  weights.is_sliced);
    };
    add(kOuterWeightsPrefix, loop_->optimiser().weights());
    add(text(kLocalStepsPrefix, "momentum."), loop_->optimiser().momentum());
    place += weights.layout.held;
  }
  tensors.replicated(text(kLocalStepsPrefix, "steps"), loop_->steps());
  return tensors;
}

}  // namespace lockstep::detail
