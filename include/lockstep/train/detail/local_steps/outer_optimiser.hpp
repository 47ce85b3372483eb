// The arithmetic of local steps.
#pragma once

#include <cstddef>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <lockstep/cpu/detail/kernels/instruction_sets.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// A replica's part of the outer weights, which all islands have alike, and SGD with Nesterov momentum on it. Each
/// operation rounds by itself, so no processor or compiler flag changes a bit. Spans are of that part from `offset` on.
class OuterOptimiser {
 public:
  OuterOptimiser(std::size_t size, float learning_rate, float momentum)
      : weights_(size), momentum_(size), rate_{learning_rate}, decay_{momentum} {}

  [[nodiscard]] std::span<float> weights() noexcept { return weights_; }
  [[nodiscard]] std::span<const float> weights() const noexcept { return weights_; }
  [[nodiscard]] std::span<float> momentum() noexcept { return momentum_; }

  /// Sets `change` to `share` of the way that `local` has come.
  void measure(std::size_t offset, std::span<const float> local, float share, std::span<float> change) const {
    const StandardFloatMode mode;
    for (std::size_t index = 0; index < local.size(); ++index)
      change[index] = rounded(local[index] - weights_[offset + index]) * share;
  }

  /// Takes a step with the islands' mean `change`. `local` keeps what it has learnt since it was `sent`, so each local
  /// step counts exactly once.
  void step(std::size_t offset, std::span<const float> change, std::span<const float> sent, std::span<float> local) {
    const StandardFloatMode mode;
    for (std::size_t index = 0; index < local.size(); ++index) {
      float& velocity = momentum_[offset + index];
      float& weight = weights_[offset + index];
      velocity = rounded(rounded(decay_ * velocity) + change[index]);
      weight = rounded(weight + rounded(rate_ * rounded(rounded(decay_ * velocity) + change[index])));
      local[index] = weight + rounded(local[index] - sent[index]);
    }
  }

  /// Adds `change` as it is. The momentum is for whole rounds, and stays out of it.
  void average(std::size_t offset, std::span<const float> change) {
    const StandardFloatMode mode;
    for (std::size_t index = 0; index < change.size(); ++index) weights_[offset + index] += change[index];
  }

 private:
  [[nodiscard]] static float rounded(float value) {
    Scalar::pin(value);
    return value;
  }

  std::vector<float> weights_;
  std::vector<float> momentum_;
  float rate_;
  float decay_;
};

}  // namespace lockstep::detail
