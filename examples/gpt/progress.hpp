// How far training has come.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/tensorboard.hpp>
#include <optional>

#include "train.hpp"

namespace gpt {

/// What a step measured. The loss is that of this replica's windows.
struct StepFacts {
  double loss = 0;
  std::size_t windows = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
};

/// Times the training, and tells standard error and TensorBoard.
class Progress {
 public:
  /// The loss is that of `peers`.
  Progress(Replica& replica, Replica& peers, const Options& options)
      : replica_{replica}, peers_{peers}, options_{options} {
    if (!options.tensorboard.empty()) board_.emplace(replica, options.tensorboard);
  }

  /// It sends nothing.
  void add(const StepFacts& step, std::size_t global_windows) {
    loss_.add(step.loss, step.windows);
    last_ = step;
    tokens_ += global_windows * options_.shape.context;
  }

  /// Collective among the peers: reports the mean loss since the last report.
  void report(std::size_t step) {
    const double loss = loss_.read(peers_);
    loss_.reset();
    if (replica_.is_chief()) {
      std::fprintf(stderr, "step %zu/%zu: loss %.4f, gradient norm %.3f, %.0f tokens/s\n", step, options_.steps, loss,
                   last_.gradient_norm, tokens_per_second());
    }
    if (!board_) return;
    board_->scalar("loss", loss, step);
    board_->scalar("gradient_norm", last_.gradient_norm, step);
    board_->scalar("learning_rate", last_.learning_rate, step);
  }

  [[nodiscard]] double tokens_per_second() const {
    return tokens_ == 0 ? 0
                        : static_cast<double>(tokens_) / std::chrono::duration<double>{Clock::now() - start_}.count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Replica& replica_;
  Replica& peers_;
  const Options& options_;
  std::optional<lockstep::TensorBoardWriter> board_;
  lockstep::Metric loss_{lockstep::mean};
  StepFacts last_;
  std::size_t tokens_ = 0;
  Clock::time_point start_ = Clock::now();
};

}  // namespace gpt
