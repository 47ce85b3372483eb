// Which wire, or how many local steps, would keep replicas busy on a link.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/wire.hpp>
#include <string>

namespace lockstep::detail {

/// What synchronous, uncompressed training would spend on the links, as multiples of its compute time.
struct LinkLoad {
  double compressible = 0;
  double rest = 0;  ///< Such as the weights of a sharded update.

  /// An `every` at which fragments of int4 arrive in time, with a quarter to spare: the default, or more.
  [[nodiscard]] std::uint64_t local_steps() const {
    const double steps = 1.25 * (compressible + rest) * share_of(Wire::int4);
    return static_cast<std::uint64_t>(std::clamp(std::ceil(steps), 30.0, 1e15));
  }

  /// The first that keeps the links to a tenth of the compute time, from the least lossy on.
  [[nodiscard]] std::string cure() const {
    for (const Wire wire : {Wire::exact, Wire::bf16, Wire::int8, Wire::int4}) {
      if ((compressible * share_of(wire)) + rest <= 0.1) return text("Wire::", name_of(wire), " at every step");
    }
    return text("LocalSteps with Wire::int4 and every = ", local_steps());
  }

  [[nodiscard]] static constexpr double share_of(Wire wire) { return static_cast<double>(block_bytes_of(wire)) / 256; }
};

}  // namespace lockstep::detail
