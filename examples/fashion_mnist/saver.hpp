// What --checkpoint does, on any device. Both programs save the same tensors, so each resumes from the other.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <optional>
#include <string>

#include "common/preemption.hpp"
#include "options.hpp"
#include "weights.hpp"

namespace fashion_mnist {

/// `Span` is a `std::span` or a `lockstep::DeviceSpan`.
template <class Span>
[[nodiscard]] lockstep::TensorList name_tensors(Span weights, Span velocity) {
  lockstep::TensorList tensors;
  for (int number = 0; const Layer& layer : kLayers) {
    const std::string name = "layers." + std::to_string(number++);
    tensors.replicated(name + ".weight", weights.subspan(layer.offset, layer.inputs * layer.outputs),
                       {layer.inputs, layer.outputs});
    tensors.replicated(name + ".bias", weights.subspan(layer.bias_offset(), layer.outputs));
  }
  tensors.replicated("velocity", velocity);
  return tensors;
}

/// All its calls are collective. Without --checkpoint they do nothing.
class Saver {
 public:
  Saver(const lockstep::State& state, const Options& options) : every_{options.checkpoint_every} {
    if (!options.checkpoint.empty()) checkpoints_.emplace(state, options.checkpoint);
  }

  /// Sets the state from the newest checkpoint, if there is one, and returns where the data goes on.
  [[nodiscard]] lockstep::DataPosition restore() {
    return checkpoints_ ? checkpoints_->restore().value_or(lockstep::Restored{}).position : lockstep::DataPosition{};
  }

  void save(const lockstep::DataPosition& position) {
    if (checkpoints_) checkpoints_->save(position.global_step, position);
  }

  /// Saves if it is time to. Returns whether a signal has asked the job to stop, which is such a time.
  template <lockstep::Replica R>
  [[nodiscard]] bool stops_after_step(R& replica, const lockstep::DataPosition& position) {
    if (!checkpoints_) return false;
    const bool stops = common::preemption().requested(replica);
    if (stops || (every_ != 0 && position.global_step % every_ == 0)) save(position);
    return stops;
  }

 private:
  std::size_t every_;
  std::optional<lockstep::Checkpoints> checkpoints_;
};

}  // namespace fashion_mnist
