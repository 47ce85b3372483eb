// Reductions that uneven batches cannot bias.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/error.hpp>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

template <class T>
concept Number = std::is_arithmetic_v<T> && !std::same_as<T, bool>;

/// By its bits, since the trainer may be built with -ffast-math.
[[nodiscard]] inline bool is_weight(double weight) noexcept {
  const auto bits = std::bit_cast<std::uint64_t>(weight);
  return bits < 0x7ff0'0000'0000'0000U || bits == 0x8000'0000'0000'0000U;
}

struct GatheredCounts {
  std::size_t indices;
  std::size_t values;
};

/// The values that each index has. @throws ConfigError unless that is one whole number on all replicas.
[[nodiscard]] LOCKSTEP_DECL std::size_t values_per_index(const std::vector<GatheredCounts>& all);

/// The positions in `indices`, stably sorted by the index that is there.
[[nodiscard]] LOCKSTEP_DECL std::vector<std::size_t> argsort(std::span<const std::size_t> indices);

[[noreturn]] LOCKSTEP_DECL void refuse_weights(int replicas);

}  // namespace detail

/// Collective: replaces `means` on every replica with the mean of all replicas' `means`, each counted `weight` times.
/// `weight` is what this replica's means are over: its examples, or its tokens. With a weight of 0 they are ignored,
/// even if they are NaN; if all weights are 0, the result is NaN. It works in double, on host memory.
/// @throws ConfigError, on all replicas, if any weight is negative or not finite.
template <Replica R, detail::HostRange Means>
void weighted_mean(R& replica, Means&& means, detail::Number auto weight) {
  using T = std::ranges::range_value_t<Means>;
  static_assert(std::floating_point<T>, "lockstep: a weighted mean is of float or double values");
  if constexpr (detail::check_in_place<Means>() && std::floating_point<T>) {
    const auto values = detail::span_of(means);
    const auto own = static_cast<double>(weight);
    std::vector<double> sums(values.size() + 2);
    double& total = sums[values.size()];
    double& refused = sums.back();
    if (!detail::is_weight(own)) {
      refused = 1;
    } else if (own > 0) {
      for (std::size_t index = 0; index < values.size(); ++index)
        sums[index] = static_cast<double>(values[index]) * own;
      total = own;
    }
    replica.all_reduce(sums);
    if (refused > 0) detail::refuse_weights(static_cast<int>(refused));
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = total > 0 ? static_cast<T>(sums[index] / total) : std::numeric_limits<T>::quiet_NaN();
    }
  }
}

/// The same for one mean, which is returned.
template <Replica R, std::floating_point T>
[[nodiscard("the result is returned; the argument is not changed")]] T weighted_mean(R& replica, T own_mean,
                                                                                     detail::Number auto weight) {
  weighted_mean(replica, std::span{&own_mean, 1}, weight);
  return own_mean;
}

/// Collective: returns a `std::vector` of all replicas' `values`, sorted by their `indices`. Give it the `indices` of a
/// batch, or of a whole epoch's batches, and the same number of values for each, end to end: a prediction, or a row of
/// them. Equal indices stay in rank order. It works on host memory, and takes any trivially copyable type but `bool`.
/// @throws ConfigError, on all replicas, if the counts do not fit.
template <Replica R, detail::Contiguous Values>
[[nodiscard]] auto gather_in_order(R& replica, std::span<const std::size_t> indices, const Values& values) {
  const std::size_t width = detail::values_per_index(
      replica.all_gather(detail::GatheredCounts{indices.size(), static_cast<std::size_t>(std::ranges::size(values))}));
  const std::vector<std::size_t> all_indices = replica.all_gather(indices);
  const auto all_values = replica.all_gather(values);

  std::remove_const_t<decltype(all_values)> ordered;
  ordered.reserve(all_values.size());
  for (const std::size_t place : detail::argsort(all_indices)) {
    for (std::size_t column = 0; column < width; ++column) ordered.push_back(all_values[(place * width) + column]);
  }
  return ordered;
}

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/reductions.ipp>
#endif
