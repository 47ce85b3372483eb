// How long an all-reduce should take on links that have been measured.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/lines.hpp>
#include <string>

namespace lockstep::detail::launcher {

[[nodiscard]] inline std::string as_time(double seconds) {
  return seconds >= 1 ? rounded(seconds) + " s" : rounded(seconds * 1e3) + " ms";
}

[[nodiscard]] inline std::string as_link_rate(double bytes_per_second) {
  const double bits = 8 * bytes_per_second;
  return bits >= 1e9 ? rounded(bits / 1e9) + " Gb/s" : rounded(bits / 1e6) + " Mb/s";
}

/// The two-shot algorithm, which large buffers take: two rounds, in which each host sends all but its own part twice.
struct Forecast {
  /// An assumption, in bytes of floats a second. Encoding overlaps with sending, so the slower one counts.
  static constexpr double kCodecRate = 1e9;

  std::size_t hosts = 2;
  double round_trip = 0;
  double bytes_per_second = 1;
  double bytes = 0;

  /// With `share` of the bytes on the wire.
  [[nodiscard]] double seconds(double share = 1) const {
    const auto count = static_cast<double>(hosts);
    const double sending = 2 * (count - 1) / count * bytes * share / bytes_per_second;
    return round_trip + std::max(sending, share < 1 ? bytes / kCodecRate : 0);
  }

  [[nodiscard]] std::string words() const {
    const double bf16 = seconds(0.5);
    const double int8 = seconds(65.0 / 256);
    const std::string exact =
        text("An all-reduce of ", rounded(bytes / 1e6), " MB (", rounded(bytes / 4e6), "M float32 parameters) on ",
             hosts, " hosts should take ", as_time(seconds()), ".\n");
    if (seconds() < 1.25 * int8) {
      return text(exact, "Compression would not pay: ",
                  seconds() < 2 * round_trip ? "the time goes into latency" : "the links are about as fast as encoding",
                  ".\n");
    }
    return text(exact, "Compression would pay: ", as_time(bf16), " with Wire::bf16, and ", as_time(int8),
                " with Wire::int8, unless a step computes for much longer than ", as_time(seconds()), ".\n");
  }
};

}  // namespace lockstep::detail::launcher
