// The weights and gradients under --update plain and --zero 1, where every replica has all of both.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "adamw.hpp"
#include "common/island.hpp"
#include "common/weights_hash.hpp"
#include "model.hpp"
#include "train.hpp"

namespace gpt {

/// A model, and how its gradients are summed and its weights updated. `ShardedWeights` has the same members.
class WholeWeights {
 public:
  /// Whether a replica can run the model only together with the others.
  static constexpr bool kIsCollective = false;

  WholeWeights(Replica& replica, common::Island<>& island, const Options& options)
      : parameters_{parameters_of(options.shape)},
        weights_{lockstep::allocate<float>(replica, total_size(parameters_))},
        gradients_{island.begin(listed()),
                   sizes_of(parameters_),
                   {.bucket_bytes = options.bucket_bytes, .wire = island.gradients_wire()}},
        model_{options.shape, weights_, gradients_.flat()},
        sharded_{options.zero == 1 ? std::make_unique<Sharded>(island.peers(), weights_, gradients_) : nullptr} {
    FirstWeights first{options.seed};
    for (const Parameter& parameter : parameters_) first.write(parameter, 0, weights_of(parameter));
  }

  [[nodiscard]] Model<float>& model() { return model_; }

  /// The weights that this replica updates, and so keeps the moments of.
  [[nodiscard]] std::size_t shard_size() const { return sharded_ ? sharded_->shard_size() : weights_.size(); }

  void list(lockstep::TensorList& tensors) {
    for (const Parameter& parameter : parameters_)
      tensors.replicated(parameter.name, weights_of(parameter), parameter.shape);
  }

  void list(lockstep::TensorList& tensors, std::string_view name, std::span<float> moments) const {
    sharded_ ? tensors.sliced(name, moments, sharded_->slice()) : tensors.replicated(name, moments);
  }

  void begin_step() { std::ranges::fill(gradients_.flat(), 0.0F); }

  /// Buckets travel while the last micro-batch's backward pass goes on.
  void backward(float scale, bool is_last) {
    gradients_.accumulate(!is_last);
    model_.backward(scale, [this](std::size_t tensor) { gradients_.ready(tensor); });
  }

  /// Ends the sum of the gradients, and updates the weights if `prepare`, which is given that sum, returns true.
  void update(AdamW& adam, const auto& prepare) {
    if (sharded_) {
      sharded_->reduce();
      if (!prepare(*sharded_)) return;
      sharded_->apply([&](const Sharded::Part& part) {
        adam.update(part.weights, part.gradients, part.place, parameters_[part.tensor].role == Role::matrix);
      });
      return;
    }
    gradients_.wait();
    if (!prepare(gradients_)) return;
    for (std::size_t tensor = 0; const Parameter& parameter : parameters_)
      adam.update(weights_of(parameter), gradients_[tensor++], parameter.offset, parameter.role == Role::matrix);
  }

  [[nodiscard]] std::uint64_t hash() const { return common::hash_of(weights_); }

 private:
  using Sharded = lockstep::ShardedUpdate<float>;

  [[nodiscard]] lockstep::TensorList listed() {
    lockstep::TensorList tensors;
    list(tensors);
    return tensors;
  }

  [[nodiscard]] std::span<float> weights_of(const Parameter& parameter) {
    return std::span{weights_}.subspan(parameter.offset, parameter.size);
  }

  std::vector<Parameter> parameters_;
  lockstep::Cpu::Buffer<float> weights_;
  lockstep::GradientBuckets<float> gradients_;
  Model<float> model_;
  std::unique_ptr<Sharded> sharded_;  // null for the plain update
};

}  // namespace gpt
