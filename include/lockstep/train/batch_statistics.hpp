// The statistics of batch normalisation, over all replicas.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/count.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

LOCKSTEP_DECL std::size_t pool_statistics(const ErasedReplica& replica, std::span<double> means,
                                          std::span<double> variances, Count own_count,
                                          Purpose purpose = Purpose::as_named);

/// The same by way of double.
template <Replica R, class T>
std::size_t pool_statistics(R& replica, std::span<T> means, std::span<T> variances, Count own_count) {
  static_assert(std::floating_point<T> && !std::is_const_v<T>,
                "lockstep: batch statistics are float or double, and not const");
  std::vector<double> wide_means(means.begin(), means.end());
  std::vector<double> wide_variances(variances.begin(), variances.end());
  const std::size_t total = pool_statistics(ErasedReplica::of<double>(replica), wide_means, wide_variances, own_count);
  for (std::size_t channel = 0; channel < means.size(); ++channel) {
    means[channel] = static_cast<T>(wide_means[channel]);
    variances[channel] = static_cast<T>(wide_variances[channel]);
  }
  return total;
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
std::size_t batch_statistics(R& replica, Means&& means, Variances&& variances, Count count,
                             [[maybe_unused]] StreamOf<R> stream = {}) {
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

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/batch_statistics.ipp>
#endif
