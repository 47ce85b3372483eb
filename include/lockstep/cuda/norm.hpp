// A tensor's squared norm, and whether it is finite.
#pragma once

#include <lockstep/base/config.hpp>

namespace lockstep {

/// What `Cuda::norm` finds.
struct Norm {
  double squared = 0;  ///< The sum of the squares.
  bool finite = true;  ///< No value is infinite or NaN. Unlike `std::isfinite`, this holds under `-ffast-math`.
};

}  // namespace lockstep
