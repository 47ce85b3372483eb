// What --checkpoint and --elastic keep, on any device. Both programs save the same tensors, so each resumes from the
// other.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/commits.hpp>
#include <optional>

#include "common/preemption.hpp"
#include "options.hpp"
#include "weights.hpp"

namespace fashion_mnist {

/// `Span` is a `std::span` or a `lockstep::DeviceSpan`.
template <class Span>
[[nodiscard]] lockstep::TensorList name_weights(Span weights) {
  lockstep::TensorList tensors;
  for (const auto& [name, shape, offset, count] : named_weights())
    tensors.replicated(name, weights.subspan(offset, count), shape);
  return tensors;
}

template <class Span>
[[nodiscard]] lockstep::TensorList name_tensors(Span weights, Span velocity) {
  return name_weights(weights).replicated("velocity", velocity);
}

/// All its calls are collective. Without --checkpoint it writes no file, and without --elastic its commits do nothing.
class Saver {
 public:
  Saver(const lockstep::State& state, const Options& options) : every_{options.checkpoint_every}, commits_{state} {
    if (!options.checkpoint.empty()) checkpoints_.emplace(state, options.checkpoint);
  }

  /// Sets the state from the last commit, or else the newest checkpoint, and returns where the data goes on.
  [[nodiscard]] lockstep::DataPosition restore() {
    if (const auto resumed = commits_.resume()) return resumed->position;
    const auto saved = checkpoints_ ? checkpoints_->restore() : std::nullopt;
    if (!saved) return {};
    commits_.commit(saved->step, saved->position);  // the next chief may not see the folder
    return saved->position;
  }

  void save(const lockstep::DataPosition& position) {
    if (checkpoints_) checkpoints_->save(position.global_step, position);
  }

  /// Saves and commits if it is time to. Returns whether a signal has asked the job to stop, which is a time to save.
  template <lockstep::Replica R>
  [[nodiscard]] bool stops_after_step(R& replica, const lockstep::DataPosition& position) {
    const bool stops = checkpoints_ && common::preemption().requested(replica);
    if (stops || (every_ != 0 && position.global_step % every_ == 0)) save(position);
    if (!stops && position.global_step % kStepsPerCommit == 0) commits_.commit(position.global_step, position);
    return stops;
  }

 private:
  static constexpr std::size_t kStepsPerCommit = 10;

  std::size_t every_;
  lockstep::Commits commits_;
  std::optional<lockstep::Checkpoints> checkpoints_;
};

}  // namespace fashion_mnist
