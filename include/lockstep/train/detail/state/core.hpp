// The data of a State.
#pragma once

#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/residuals.hpp>
#include <lockstep/train/detail/state/lineage.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/tensor_memory.hpp>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The data that all copies of a `State` share.
struct StateCore {
  ErasedReplica replica;
  TensorMemory memory;
  Listing listing;
  std::shared_ptr<Residuals> residuals = Residuals::of(replica);
  mutable Lineage lineage{};
  mutable std::map<std::string, KnownFolder> folders{};  ///< On the chief, by path.

  /// Null unless the job is elastic.
  [[nodiscard]] ElasticState* elastic() const noexcept {
    return replica.context() != nullptr ? replica.context()->elastic : nullptr;
  }

  /// Whether the tensor `name` is never sent, since local steps set it from the weights once those have been set.
  [[nodiscard]] bool is_derived(std::string_view name) const noexcept {
    return listing.may_islands_differ && replica.context() != nullptr && name.starts_with(kOuterWeightsPrefix);
  }

  /// Groups that stored their parts one by one could resume from different steps.
  void require_whole_job(std::string_view user) const {
    if (replica.context() == nullptr || replica.context()->job == nullptr) return;
    throw ConfigError{text("a job is stored as a whole, so ", user,
                           " needs a State of the strategy's replica, not of "
                           "a group. List each replica's part of a tensor as sliced")};
  }

  /// Every use begins with this. @throws ConfigError if a listed container has another size now.
  void require_listed_sizes() const {
    const auto require = [](const std::string& name, const WatchedSpan& listed) {
      if (listed.now().count == listed.given().count) return;
      throw ConfigError{text(name_in_quotes(name), " was listed with ", counted(listed.given().count, "element"),
                             ", but its container now has ", listed.now().count,
                             ": it has been moved from or resized. List the new one in a new State")};
    };
    for (const auto& prepare : listing.before_use) prepare();
    for (const auto& [name, tensor] : listing.tensors) require(name, tensor.memory);
    for (const auto& [name, own] : listing.own) {
      if (own.object) require(name, own.object->memory);
    }
  }
};

}  // namespace lockstep::detail
