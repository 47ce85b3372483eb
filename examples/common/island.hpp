// One loop for synchronous training and for local steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/local_steps.hpp>
#include <memory>
#include <optional>
#include <utility>

#include "common/link_flags.hpp"

namespace common {

/// The replicas that sum their gradients at each step: those of a host under `--local-steps`, and otherwise all.
template <class Device = lockstep::Cpu>
class Island {
 public:
  using Replica = lockstep::AnyReplica<Device>;

  Island(Replica& replica, const LocalStepsFlags& flags, lockstep::Wire wire)
      : job_{replica}, flags_{flags}, wire_{wire} {}

  /// Collective: the same replicas as `peers()`, for a sharded model, whose weights `begin` needs.
  Replica& split() {
    if (flags_.every == 0) return job_;
    group_.reset(new lockstep::Group<Device>{lockstep::split_by_island(job_, options())});  // it cannot be moved
    return sharers_.emplace(*group_);
  }

  /// Collective, and before the rest. A `Recovery` must follow, which makes the weights equal. Returns `peers()`.
  Replica& begin(lockstep::TensorList weights, lockstep::StreamOf<Replica> stream = {}) {
    if (flags_.every == 0) return job_;
    outer_.emplace(job_, std::move(weights), options(), stream);
    return peers_.emplace(outer_->island());
  }

  [[nodiscard]] Replica& peers() { return peers_ ? *peers_ : job_; }
  [[nodiscard]] bool takes_local_steps() const { return flags_.every != 0; }
  [[nodiscard]] lockstep::Wire gradients_wire() const { return takes_local_steps() ? lockstep::Wire::exact : wire_; }

  /// Collective among the peers: what to divide their summed loss by.
  [[nodiscard]] std::size_t examples_in(const auto& batch) {
    return peers_ ? std::max<std::size_t>(peers_->all_reduce(batch.valid), 1) : batch.global_size;
  }

  /// @name As in `lockstep::LocalSteps`, if there is one.
  /// @{
  void step(std::size_t examples) {
    if (outer_) outer_->step(examples);
  }
  void finish() {
    if (outer_) outer_->finish();
  }
  [[nodiscard]] lockstep::TensorList added_to(const lockstep::TensorList& tensors) {
    return outer_ ? outer_->added_to(tensors) : tensors;
  }
  /// @}

 private:
  [[nodiscard]] lockstep::LocalStepsOptions options() const {
    return {.every = flags_.every,
            .wire = wire_,
            .sparsity = flags_.sparsity,
            .learning_rate = static_cast<float>(flags_.rate),
            .momentum = static_cast<float>(flags_.momentum),
            .send_first_weights = false};
  }

  Replica& job_;
  LocalStepsFlags flags_;
  lockstep::Wire wire_;
  std::unique_ptr<lockstep::Group<Device>> group_;
  std::optional<Replica> sharers_;
  std::optional<lockstep::LocalSteps<Device>> outer_;
  std::optional<Replica> peers_;
};

}  // namespace common
