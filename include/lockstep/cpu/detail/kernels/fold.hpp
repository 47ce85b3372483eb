// What a reduction kernel is given.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <span>

namespace lockstep::detail {

/// The two factors that turn a floating sum into a mean; 1 for every other operation.
struct Scaling {
  /// Multiplies each bf16 input. bf16 has the range of fp32, so its sum needs room made for it. This is a power of
  /// two, and fp32 has 16 more bits at the bottom, so the product is exact.
  float headroom = 1;
  /// Divides the result.
  double divisor = 1;
  bool divides = false;
};

/// Combines `inputs` from left to right, element by element, and writes the result to each of `outputs`. An output
/// may be the very same memory as an input. No alignment is needed.
struct Fold {
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::size_t count = 0;
  Scaling scaling{};
};

/// Does a fold's elements from `first` on, as far as it can, and returns where it stopped.
using Kernel = std::size_t (*)(const Fold& fold, std::size_t first);

/// Any other way from the parties' inputs to outputs, under the same rules.
class Combiner {
 public:
  Combiner() = default;
  Combiner(const Combiner&) = delete;
  Combiner& operator=(const Combiner&) = delete;
  virtual ~Combiner() = default;

  virtual void combine(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
                       std::size_t count) = 0;
};

}  // namespace lockstep::detail
