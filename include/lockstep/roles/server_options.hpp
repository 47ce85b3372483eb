// What every task of a parameter-server job is told about the model and its training.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/data/count.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/slice.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A row-major tensor of floats that the `ps` tasks hold. Its first axis counts its rows.
struct ServedTensor {
  std::string name{};  ///< As in a `TensorList`.
  Axes shape{};        ///< A braced list or a range of integers.
};

/// A run of whole rows of one tensor, for the update function. All its spans have one length.
struct ParameterUpdate {
  std::string_view tensor{};                  ///< Its name.
  std::size_t offset = 0;                     ///< Where the run starts in the tensor, in elements.
  std::span<float> weights{};                 ///< To be changed in place.
  std::span<const float> gradients{};         ///< The mean of this update's pushes, weighted by their batches' sizes.
  std::span<const std::span<float>> slots{};  ///< One for each of `ServerOptions::slots`, to be changed in place.
  std::uint64_t step = 0;                     ///< How many steps came before this one, over restarts too.
};

/// The model, and how it is trained. All tasks give the same; of the last four, only the chief's count,
/// but that each worker looks for the newest checkpoint in its own folder.
struct ServerOptions {
  /// 1 or more. Where one flat array stands for the model, they lie in it in this order.
  std::vector<ServedTensor> tensors{};

  /// Names for the optimiser's state, such as "velocity". Each is a float for every weight, and starts as zeroes.
  std::vector<std::string> slots{};

  /// Runs on a `ps` task, for every run of its rows that a step has gradients for. It must be set.
  std::function<void(const ParameterUpdate&)> update{};

  /// With K, from 1 to 4096, training is synchronous: a global batch is cut into K, a step takes the first K gradients,
  /// and later ones are dropped. Without, each push is a step.
  std::optional<int> gradients_per_step{};

  /// For asynchronous training: a push is dropped if more steps than this were taken since its pull.
  std::optional<std::uint64_t> max_staleness{};

  /// Sets the first weights, as one flat array of zeroes.
  std::function<void(std::span<float> weights)> initialize{};

  /// A folder to resume from, and to save to after each epoch; empty for none. A slot is saved as one flat tensor.
  std::string checkpoints{};

  /// With N, the job also saves every N steps.
  Count checkpoint_every = 0;

  /// As for `Checkpoints`.
  CheckpointOptions checkpoint_options{};
};

}  // namespace lockstep
