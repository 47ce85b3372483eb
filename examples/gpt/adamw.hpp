// The optimiser.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace gpt {

/// Adam with decoupled weight decay, and a learning rate that rises in a line and then stays. It treats each weight on
/// its own, so it may be given any share of them. The same inputs give the same bits on every CPU.
class AdamW {
 public:
  struct Settings {
    double learning_rate = 3e-3;
    std::size_t warm_up = 50;  ///< Steps.
    double weight_decay = 0.1;
  };

  AdamW(const Settings& settings, std::size_t size) : settings_{settings}, means_(size), squares_(size) {}

  /// Comes once before each step's updates.
  void begin_step();

  /// `place` is where the moments of these weights start.
  void update(std::span<float> weights, std::span<const float> gradients, std::size_t place, bool decays);

  [[nodiscard]] double learning_rate() const;

  /// @name All of its state.
  /// @{
  [[nodiscard]] std::span<float> means() { return means_; }
  [[nodiscard]] std::span<float> squares() { return squares_; }
  [[nodiscard]] std::span<double> clock() { return clock_; }
  /// @}

 private:
  Settings settings_;
  std::vector<float> means_;
  std::vector<float> squares_;
  // The steps taken, and both betas to that power: `std::pow` may round differently from host to host.
  std::array<double, 3> clock_{0, 1, 1};
};

}  // namespace gpt
