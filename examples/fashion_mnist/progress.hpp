// How far training has come.
#pragma once

#include <chrono>
#include <cstddef>
#include <lockstep/data/data_options.hpp>
#include <optional>

namespace fashion_mnist {

/// Times the training, and tells standard error: one line an epoch, and on a terminal a bar in between.
class Progress {
 public:
  /// Starts the clock. Unless `visible`, it prints nothing. Without `steps_per_epoch`, a count stands for the bar.
  Progress(bool visible, int epochs, std::optional<std::size_t> steps_per_epoch, const lockstep::DataPosition& start);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Takes the bar away, so that an error message gets a clean line.
  ~Progress();

  void end_step(std::size_t global_batch_size);
  /// `summed_loss` covers the examples of the epoch since `start`, on all replicas. The clock is read here, because a
  /// GPU may be many steps behind the host until the loss is known.
  void end_epoch(double summed_loss);

  [[nodiscard]] double examples_per_second() const { return whole_.examples_per_second(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Tally {
    Clock::time_point start = Clock::now();
    Clock::time_point end = start;
    std::size_t steps = 0;
    std::size_t examples = 0;

    [[nodiscard]] double examples_per_second() const;
  };

  void draw_bar();
  void erase_bar();

  bool visible_;
  bool has_bar_;
  int epochs_;
  std::optional<std::size_t> steps_per_epoch_;
  int epoch_number_;
  Tally whole_;
  Tally epoch_;
  Clock::time_point next_draw_;
  bool bar_is_drawn_ = false;
};

}  // namespace fashion_mnist
