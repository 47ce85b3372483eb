// What would keep replicas busy: a wire, local steps, or sharing work by speed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/wire.hpp>
#include <span>
#include <string>

namespace lockstep::detail {

/// What synchronous, uncompressed training would spend on the links, as multiples of its compute time.
struct LinkLoad {
  static constexpr double kEvery = 30, kMostSparsity = 64;

  double compressible = 0;
  double rest = 0;  ///< Such as the weights of a sharded update.
  std::size_t hosts = 2;
  bool is_on_gpu = false;  ///< Where no sum at every step can take a wire of integers.

  /// Options with which fragments arrive in time, with a quarter to spare. Sparsity costs less loss than longer rounds,
  /// as far as it has been measured.
  [[nodiscard]] std::string local_steps() const {
    const auto whole = [](double number) { return static_cast<std::uint64_t>(std::min(std::ceil(number), 1e15)); };
    const double exact = 1.25 * (compressible + rest);
    const double dense = exact * share_of(Wire::int4);
    const double sparse = exact * static_cast<double>(hosts) / 4;  // times the sparsity
    if (dense <= kEvery || sparse >= kMostSparsity * dense)
      return text("Wire::int4 and every = ", whole(std::max(dense, kEvery)));
    return text("sparsity = ", whole(std::min(sparse / kEvery, kMostSparsity)),
                " and every = ", whole(std::max(sparse / kMostSparsity, kEvery)));
  }

  /// The first that keeps the links to a tenth of the compute time, from the least lossy on.
  [[nodiscard]] std::string cure() const {
    for (const Wire wire : {Wire::exact, Wire::bf16, Wire::int8, Wire::int4}) {
      if (is_on_gpu && feeds_back(wire)) break;
      if ((compressible * share_of(wire)) + rest <= 0.1) return text("Wire::", name_of(wire), " at every step");
    }
    return "LocalSteps with " + local_steps();
  }

  [[nodiscard]] static constexpr double share_of(Wire wire) { return static_cast<double>(block_bytes_of(wire)) / 256; }
};

/// How long each would compute if work followed speed, where equal parts take these `times`: their harmonic mean.
[[nodiscard]] inline double balanced_time(std::span<const double> times) {
  double speed = 0;
  for (const double time : times) speed += 1 / time;
  return static_cast<double>(times.size()) / speed;
}

}  // namespace lockstep::detail
