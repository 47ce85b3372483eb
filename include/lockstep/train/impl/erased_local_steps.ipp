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
#include <utility>

namespace lockstep::detail {

int island_of(const ErasedReplica& replica, const LocalStepsOptions& options) {
  const std::array settings{Setting{"every", static_cast<std::int64_t>(options.every)},
                            Setting{"fragments", static_cast<std::int64_t>(options.fragments)},
                            Setting{"wire", name_of(options.wire)},
                            Setting{"learning_rate", options.learning_rate},
                            Setting{"momentum", options.momentum},
                            Setting{"sparsity", static_cast<std::int64_t>(options.sparsity)},
                            Setting{"has the option island", options.island.has_value()}};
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
  if (local_steps_of(replica.context()) != nullptr)
    throw ConfigError{"this replica has a LocalSteps already; list all the weights in one"};
  if (options.island) return *options.island;
  return replica.can_exchange() ? static_cast<int>(replica.context()->communicator->host_of(replica.rank())) : 0;
}

ErasedLocalSteps::ErasedLocalSteps(const State& weights, const ErasedReplica& island, const LocalStepsOptions& options,
                                   const LocalStepsSupport& support) {
  const Listing& listing = weights.core_->listing;
  const auto refuse = [](const std::string& name, std::string_view reason) {
    throw ConfigError{text("LocalSteps takes replicated weights of float, but ", name_in_quotes(name), " ", reason)};
  };
  if (!listing.own.empty()) refuse(listing.own.begin()->first, "is own bytes");
  for (const auto& [name, tensor] : listing.tensors) {
    if (tensor.is_sliced) refuse(name, "is sliced");
    if (tensor.dtype != dtype_of<float>()) refuse(name, text("holds ", tensor.dtype));
  }
  if (FlatWeights{weights.core_}.size() == 0) throw ConfigError{"LocalSteps was given no weights"};
  loop_ = std::make_unique<OuterLoop>(weights.core_, island, options, support);
}

ErasedLocalSteps::~ErasedLocalSteps() = default;

void ErasedLocalSteps::step(Count examples) { loop_->step(examples.checked("the number of examples", 0, INT32_MAX)); }

void ErasedLocalSteps::finish() { loop_->finish(); }

TensorList ErasedLocalSteps::added_to(TensorList tensors) {
  tensors.listing().islands = loop_->islands();
  tensors.replicated(text(kLocalStepsPrefix, "weights"), loop_->optimiser().weights())
      .replicated(text(kLocalStepsPrefix, "momentum"), loop_->optimiser().momentum())
      .replicated(text(kLocalStepsPrefix, "steps"), loop_->steps());
  return tensors;
}

}  // namespace lockstep::detail
