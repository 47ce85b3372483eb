#include "progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace fashion_mnist {
namespace {

constexpr std::chrono::milliseconds kDrawInterval{100};
constexpr std::size_t kMinBarWidth = 10;
constexpr std::size_t kMaxBarWidth = 40;

/// Leaves the last column free, because some terminals wrap as soon as it is written.
std::size_t line_width() {
  winsize window{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  return (known ? window.ws_col : 80U) - 1U;
}

/// "  7/235": padded, so that the line stands still.
std::string fraction(std::size_t done, std::size_t total) {
  const std::string denominator = std::to_string(total);
  const std::string numerator = std::to_string(done);
  return std::string(denominator.size() - std::min(numerator.size(), denominator.size()), ' ') + numerator + "/" +
         denominator;
}

}  // namespace

double Progress::Tally::examples_per_second() const {
  return static_cast<double>(examples) / std::max(std::chrono::duration<double>{end - start}.count(), 1e-9);
}

Progress::Progress(bool visible, int epochs, std::optional<std::size_t> steps_per_epoch,
                   const lockstep::DataPosition& start)
    : visible_{visible},
      has_bar_{visible && isatty(STDERR_FILENO) == 1},
      epochs_{epochs},
      steps_per_epoch_{steps_per_epoch},
      epoch_number_{static_cast<int>(start.epoch) + 1},
      epoch_{.steps = start.step} {}

Progress::~Progress() { erase_bar(); }

void Progress::end_step(std::size_t global_batch_size) {
  const Clock::time_point now = Clock::now();
  for (Tally* const tally : {&whole_, &epoch_}) {
    tally->steps += 1;
    tally->examples += global_batch_size;
  }
  if (has_bar_ && (!bar_is_drawn_ || now >= next_draw_)) {
    draw_bar();
    next_draw_ = now + kDrawInterval;
  }
}

void Progress::end_epoch(double summed_loss) {
  whole_.end = epoch_.end = Clock::now();
  erase_bar();
  if (visible_ && epoch_.examples > 0) {
    std::fprintf(stderr, "epoch %d/%d: loss %.4f, %.0f examples/s\n", epoch_number_, epochs_,
                 summed_loss / static_cast<double>(epoch_.examples), epoch_.examples_per_second());
  }
  ++epoch_number_;
  epoch_ = Tally{};
}

void Progress::draw_bar() {
  const std::size_t width = line_width();
  std::string line = "epoch " + std::to_string(epoch_number_) + "/" + std::to_string(epochs_) + ": step " +
                     (steps_per_epoch_ ? fraction(epoch_.steps, *steps_per_epoch_) : std::to_string(epoch_.steps));
  if (const std::size_t used = line.size() + 3; steps_per_epoch_ && used + kMinBarWidth <= width) {
    const std::size_t length = std::min(width - used, kMaxBarWidth);
    const std::size_t filled = std::min(length, length * epoch_.steps / *steps_per_epoch_);
    line += " [" + std::string(filled, '#') + std::string(length - filled, '.') + "]";
  }
  std::fprintf(stderr, "\r%.*s", static_cast<int>(width), line.c_str());
  bar_is_drawn_ = true;
}

void Progress::erase_bar() {
  // With blanks, because not every terminal knows escape codes.
  if (bar_is_drawn_) std::fprintf(stderr, "\r%*s\r", static_cast<int>(line_width()), "");
  bar_is_drawn_ = false;
}

}  // namespace fashion_mnist
