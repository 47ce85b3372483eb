// The bodies of train/batch_statistics.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/batch_statistics.hpp>

namespace lockstep::detail {

// In two rounds, because the mean of the squares less the squared mean cancels where values lie far from 0.
std::size_t pool_statistics(const ErasedReplica& replica, std::span<double> means, std::span<double> variances,
                            Count own_count, Purpose purpose) {
  const std::size_t channels = means.size();
  if (variances.size() != channels) {
    throw ConfigError{
        text("batch_statistics was given ", counted(channels, "mean"), " and ", counted(variances.size(), "variance"))};
  }
  const auto count = static_cast<double>(own_count.checked("the count of batch_statistics", 0, std::size_t{1} << 43U));
  const auto add_up = [&](std::span<double> values) {
    Request request = request_on(values, Collective::all_reduce);
    request.purpose = purpose;
    replica.execute(request);
  };
  std::vector<double> sums(channels + 1);
  for (std::size_t channel = 0; count > 0 && channel < channels; ++channel) sums[channel] = count * means[channel];
  sums.back() = count;
  add_up(sums);

  const double divisor = std::max(sums.back(), 1.0);
  std::vector<double> squares(channels);
  for (std::size_t channel = 0; count > 0 && channel < channels; ++channel) {
    const double shift = means[channel] - (sums[channel] / divisor);
    squares[channel] = count * (variances[channel] + (shift * shift));
  }
  add_up(squares);

  for (std::size_t channel = 0; channel < channels; ++channel) {
    means[channel] = sums[channel] / divisor;
    variances[channel] = squares[channel] / divisor;
  }
  return static_cast<std::size_t>(sums.back());
}

}  // namespace lockstep::detail
