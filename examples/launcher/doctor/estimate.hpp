// How long an all-reduce should take on links that have been measured, and what would keep the hosts busy.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace launcher {

[[nodiscard]] std::string as_time(double seconds);

[[nodiscard]] std::string as_link_rate(double bytes_per_second);

/// A cost model of the two-shot algorithm, which large buffers take: each host sends all but its own part twice.
struct AllReduceEstimate {
  /// An assumption, in bytes of floats a second. Encoding overlaps with sending, so the slower one counts.
  static constexpr double kCodecRate = 1e9;

  std::size_t hosts = 2;
  double round_trip = 0;
  double bytes_per_second = 1;
  double bytes = 0;

  /// With `share` of the bytes on the wire.
  [[nodiscard]] double seconds(double share = 1) const;
  [[nodiscard]] std::string describe() const;

  /// What keeps the hosts busy if a step computes for so long, or without that for three lengths of step.
  [[nodiscard]] std::string advice(std::optional<double> step_seconds) const;
};

/// Whether sharing work by speed would pay, where the hosts with these `names` take these `times` for the same work.
/// A saving of less than `least_percent` does not count.
[[nodiscard]] std::string advice_on_balance(std::span<const std::string> names, std::span<const double> times,
                                            int least_percent);

}  // namespace launcher
