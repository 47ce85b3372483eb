// The statistics of batch normalisation, over all replicas.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

/// In two rounds, because the mean of the squares less the squared mean cancels where values lie far from 0.
template <Replica R, class T>
std::size_t pool_statistics(R& replica, std::span<T> means, std::span<T> variances, Count own_count) {
  static_assert(std::floating_point<T> && !std::is_const_v<T>,
                "lockstep: batch statistics are float or double, and not const");
  const std::size_t channels = means.size();
  if (variances.size() != channels) {
    throw ConfigError{
        text("batch_statistics was given ", counted(channels, "mean"), " and ", counted(variances.size(), "variance"))};
  }
  const auto count = static_cast<double>(own_count.checked("the count of batch_statistics", 0, std::size_t{1} << 43U));
  std::vector<double> sums(channels + 1);
  for (std::size_t channel = 0; count > 0 && channel < channels; ++channel)
    sums[channel] = count * static_cast<double>(means[channel]);
  sums.back() = count;
  replica.all_reduce(sums);

  const double divisor = std::max(sums.back(), 1.0);
  std::vector<double> squares(channels);
  for (std::size_t channel = 0; count > 0 && channel < channels; ++channel) {
    const double shift = static_cast<double>(means[channel]) - (sums[channel] / divisor);
    squares[channel] = count * (static_cast<double>(variances[channel]) + (shift * shift));
  }
  replica.all_reduce(squares);

  for (std::size_t channel = 0; channel < channels; ++channel) {
    means[channel] = static_cast<T>(sums[channel] / divisor);
    variances[channel] = static_cast<T>(squares[channel] / divisor);
  }
  return static_cast<std::size_t>(sums.back());
}

}  // namespace detail

/// Collective: replaces this replica's `means` and `variances`, one for each channel, with those of the whole batch,
/// and returns its count. A variance is the biased one, that of the normalisation; for the running average, multiply it
/// by `n / (n - 1)`. `count` is the values that each of this replica's channels is over, up to 2^43. With 0, what it
/// holds is ignored, even NaN; if all counts are 0, the results are 0.
///
/// Both hold float or double, on the host or on the GPU. From there they go by way of the host, which waits for
/// `stream`.
/// @throws ConfigError if their lengths differ.
template <Replica R, class Means, class Variances>
std::size_t batch_statistics(R& replica, Means&& means, Variances&& variances, detail::Count count,
                             [[maybe_unused]] detail::StreamOf<R> stream = {}) {
  if constexpr (detail::OnDevice<Means>) {
    static_assert(detail::check_streams<R>());
    std::vector<detail::DeviceElement<Means>> host_means(means.size());
    std::vector<detail::DeviceElement<Means>> host_variances(variances.size());
    replica.device().copy(means, host_means, stream);
    replica.device().copy(variances, host_variances, stream);
    const std::size_t total = detail::pool_statistics(replica, std::span{host_means}, std::span{host_variances}, count);
    replica.device().copy(host_means, means, stream);
    replica.device().copy(host_variances, variances, stream);
    return total;
  } else {
    static_assert(detail::check_in_place<Means>() && detail::check_in_place<Variances>());
    return detail::pool_statistics(replica, detail::span_of(means), detail::span_of(variances), count);
  }
}

}  // namespace lockstep
