#include "launcher/doctor/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <lockstep/profile/link_advice.hpp>

#include "launcher/console/lines.hpp"
#include "launcher/library.hpp"

namespace launcher {

std::string as_time(double seconds) { return seconds >= 1 ? rounded(seconds) + " s" : rounded(seconds * 1e3) + " ms"; }

std::string as_link_rate(double bytes_per_second) {
  const double bits = 8 * bytes_per_second;
  return bits >= 1e9 ? rounded(bits / 1e9) + " Gb/s" : rounded(bits / 1e6) + " Mb/s";
}

double AllReduceEstimate::seconds(double share) const {
  const auto count = static_cast<double>(hosts);
  const double sending = 2 * (count - 1) / count * bytes * share / bytes_per_second;
  return round_trip + std::max(sending, share < 1 ? bytes / kCodecRate : 0);
}

std::string AllReduceEstimate::describe() const {
  const double bf16 = seconds(0.5);
  const double int8 = seconds(65.0 / 256);
  const std::string exact = text("An all-reduce of ", rounded(bytes / 1e6), " MB (", rounded(bytes / 4e6),
                                 "M float32 parameters) on ", hosts, " hosts should take ", as_time(seconds()), ".\n");
  if (seconds() < 1.25 * int8) {
    return text(exact, "Compression would not pay: ",
                seconds() < 2 * round_trip ? "the time goes into latency" : "the links are about as fast as encoding",
                ".\n");
  }
  return text(exact, "Compression would pay: ", as_time(bf16), " with Wire::bf16, and ", as_time(int8),
              " with Wire::int8, unless a step computes for much longer than ", as_time(seconds()), ".\n");
}

std::string AllReduceEstimate::advice(std::optional<double> step_seconds) const {
  const auto line = [this](double step) {
    const lockstep::detail::LinkLoad load{
        .compressible = (seconds() - round_trip) / step, .rest = round_trip / step, .hosts = hosts};
    return text("  ", as_time(step), " a step: ", load.cure(), "\n");
  };
  if (step_seconds) return "What keeps the hosts busy:\n" + line(*step_seconds);
  return "What keeps the hosts busy (give your own step with --step-time):\n" + line(0.1) + line(1) + line(10);
}

std::string advice_on_balance(std::span<const std::string> names, std::span<const double> times, int least_percent) {
  const auto [least, most] = std::ranges::minmax_element(times);
  const auto name = [&](auto time) { return names[static_cast<std::size_t>(time - times.begin())]; };
  const long saved = std::lround(100 * (1 - (lockstep::detail::balanced_time(times) / *most)));
  if (saved < least_percent) return "the hosts are about as fast, so sharing work by speed would not pay.";
  return text(name(most), " takes ", rounded(*most / *least), " times as long as ", name(least),
              ", so sharing work by speed, with the data option balance, could save up to ", saved,
              "% of the compute time.");
}

}  // namespace launcher
