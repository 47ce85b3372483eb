#include "launcher/agent/processor.hpp"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "launcher/library.hpp"

namespace launcher {

std::chrono::nanoseconds time_processor() {
  constexpr std::size_t kSide = 96;
  const std::vector<float> factor(kSide * kSide, 0.5F);
  std::vector<float> sums(kSide * kSide);
  volatile float* const product = sums.data();  // so that the work is done, and alike under any compiler
  const TimePoint end = Clock::now() + std::chrono::milliseconds{100};
  Duration least = Duration::max();
  for (TimePoint begin = Clock::now(); least == Duration::max() || begin < end; begin = Clock::now()) {
    for (std::size_t left = 0; left < factor.size(); ++left) {
      const std::size_t row = left - (left % kSide);
      const std::size_t right = left % kSide * kSide;
      for (std::size_t column = 0; column < kSide; ++column)
        product[row + column] = product[row + column] + (factor[left] * factor[right + column]);
    }
    least = std::min(least, Clock::now() - begin);
  }
  return least;
}

}  // namespace launcher
