// The weights and gradients under --zero 2 and --zero 3, where a replica has all of only the unit that it works on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/train/sharded_model.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "adamw.hpp"
#include "common/island.hpp"
#include "common/weights_hash.hpp"
#include "model.hpp"
#include "train.hpp"

namespace gpt {

/// As `WholeWeights`, in a `ShardedModel`.
class ShardedWeights {
 public:
  static constexpr bool kIsCollective = true;

  ShardedWeights(Replica& /*replica*/, common::Island<>& island, const Options& options)
      : parameters_{parameters_of(options.shape)},
        has_tied_embeddings_{options.shape.architecture == Architecture::gpt2},
        sharded_{island.split(),
                 model_units(),
                 {.keep_weights = options.zero == 2, .shards = options.shards, .wire = island.gradients_wire()}},
        model_{options.shape, [this](std::size_t unit) { return hold(unit); }} {
    FirstWeights first{options.seed};
    sharded_.initialise(
        [&](const Sharded::Part& part) { first.write(parameters_[part.tensor], part.offset, part.weights); });
    lockstep::TensorList tensors;
    island.begin(sharded_.list(tensors));
  }

  [[nodiscard]] Model<float>& model() { return model_; }
  [[nodiscard]] std::size_t shard_size() const { return sharded_.shard_size(); }

  void list(lockstep::TensorList& tensors) { sharded_.list(tensors); }

  /// As one tensor, so that a checkpoint resumes under any --zero.
  void list(lockstep::TensorList& tensors, std::string_view name, std::span<float> moments) const {
    tensors.sliced(name, moments, sharded_.slice());
  }

  void begin_step() {}

  /// Each unit's gradients are summed while the pass goes through the one before it.
  void backward(float scale, bool is_last) {
    sharded_.accumulate(!is_last);
    is_in_backward_ = true;
    model_.backward(scale, [](std::size_t /*tensor*/) {});
    is_in_backward_ = false;
    current_ = {};
    tied_ = {};
  }

  void update(AdamW& adam, const auto& prepare) {
    sharded_.reduce();
    if (!prepare(sharded_)) return;
    sharded_.apply([&](const Sharded::Part& part) {
      adam.update(part.weights, part.gradients, part.place, parameters_[part.tensor].role == Role::matrix);
    });
  }

  [[nodiscard]] std::uint64_t hash() {
    std::uint64_t so_far = common::hash_of({});
    for (std::size_t unit = 0; unit < sharded_.size(); ++unit) so_far = common::hash_of(hold(unit).weights, so_far);
    return so_far;
  }

 private:
  using Sharded = lockstep::ShardedModel<float>;

  struct Held {
    lockstep::HeldUnit<std::span<const float>> weights;
    lockstep::HeldUnit<std::span<float>> gradients;
  };

  [[nodiscard]] std::vector<lockstep::ModelUnit> model_units() const {
    std::vector<lockstep::ModelUnit> units(parameters_.back().unit + 1);
    for (const Parameter& parameter : parameters_)
      units[parameter.unit].tensors.push_back({parameter.name, parameter.shape});
    units.front().is_tied = has_tied_embeddings_;
    return units;
  }

  /// Lets go of the unit before first, so that the next one can be gathered into its memory.
  [[nodiscard]] UnitMemory<float> hold(std::size_t unit) {
    Held& held = unit == 0 && has_tied_embeddings_ ? tied_ : current_;
    current_ = {};
    held.weights = sharded_.gather(unit);
    if (is_in_backward_) held.gradients = sharded_.gradients(unit);
    return {held.weights.flat(), held.gradients.flat()};
  }

  std::vector<Parameter> parameters_;
  bool has_tied_embeddings_;
  Sharded sharded_;
  Model<float> model_;
  Held current_;
  Held tied_;
  bool is_in_backward_ = false;
};

}  // namespace gpt
