// The CPU as a `Device`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/buffer.hpp>
#include <lockstep/cpu/cores.hpp>
#include <memory>
#include <ranges>
#include <string>
#include <type_traits>

namespace lockstep {
namespace detail {

template <class R>
concept FloatRange = Contiguous<R> && FloatElement<std::ranges::range_value_t<R>>;

/// The type that arithmetic on `T` is done in.
template <FloatElement T>
using Computed = std::conditional_t<std::is_same_v<T, double>, double, float>;

}  // namespace detail

/// The model of `Device` for host memory: a replica is a thread.
class Cpu {
 public:
  /// What `allocate<T>` returns.
  template <class T>
  using Buffer = HostBuffer<T>;

  /// The device of the replica with this local rank.
  explicit Cpu(int /*local_rank*/ = 0) noexcept {}

  /// How many replicas `Mirrored` makes by default: the cores that the affinity mask and the container allow.
  [[nodiscard]] static int available() { return std::min(detail::usable_cores(), detail::kMaxLocalReplicas); }

  /// Names the first `count` devices for the start-up line.
  [[nodiscard]] static std::string describe(int count) { return detail::counted(count, "CPU replica"); }

  /// Carries out a collective. `host` has the primitives of a `Replica` and works on host memory.
  static void execute(detail::Endpoint auto& host, const Request& request) { host.execute(request); }

  /// Optional in a `Device`: the same, told the type that is reduced, so that only its kernels are compiled.
  template <class Reduced>
  static void execute_as(detail::Endpoint auto& host, const Request& request) {
    detail::execute_as<Reduced>(host, request);
  }

  /// The memory behind `allocate`.
  [[nodiscard]] static std::shared_ptr<std::byte> allocate_bytes(detail::Endpoint auto& host, std::size_t bytes) {
    return host.allocate_bytes(bytes);
  }

  /// Copies `from` to `to`, which must not overlap it. @throws ConfigError if their lengths differ.
  template <detail::Contiguous From, detail::Contiguous To>
    requires std::is_same_v<std::ranges::range_value_t<From>, std::ranges::range_value_t<To>>
  static void copy(const From& from, To&& to) {
    detail::require_same_length("copy", std::ranges::size(from), std::ranges::size(to));
    std::ranges::copy(from, std::ranges::begin(to));
  }

  /// Multiplies each of `values` by `factor`: in double for doubles, otherwise in float.
  template <detail::FloatRange R>
  static void scale(R&& values, double factor) {
    using T = std::ranges::range_value_t<R>;
    using Computed = detail::Computed<T>;
    for (T& value : values) value = static_cast<T>(static_cast<Computed>(value) * static_cast<Computed>(factor));
  }

  /// Converts between floating types, rounding to nearest; double and the 16-bit types meet by way of float.
  /// @throws ConfigError if the lengths differ.
  template <detail::FloatRange From, detail::FloatRange To>
  static void cast(const From& from, To&& to) {
    using Source = std::ranges::range_value_t<From>;
    using Target = std::ranges::range_value_t<To>;
    detail::require_same_length("cast", std::ranges::size(from), std::ranges::size(to));
    std::ranges::transform(from, std::ranges::begin(to), [](Source value) {
      return static_cast<Target>(static_cast<detail::Computed<Target>>(static_cast<detail::Computed<Source>>(value)));
    });
  }

  /// The sum of the squares of `values`, added in double.
  template <detail::FloatRange R>
  [[nodiscard]] static double squared_norm(const R& values) {
    const auto all = detail::span_of(values);
    const auto square = [&](std::size_t index) {
      const auto wide = static_cast<double>(static_cast<detail::Computed<std::ranges::range_value_t<R>>>(all[index]));
      return wide * wide;
    };
    std::array<double, 4> sums{};  // side by side, since each addition waits for the one before
    std::size_t at = 0;
    for (; at + 4 <= all.size(); at += 4) {
      sums = {sums[0] + square(at), sums[1] + square(at + 1), sums[2] + square(at + 2), sums[3] + square(at + 3)};
    }
    for (; at < all.size(); ++at) sums[0] += square(at);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
};

}  // namespace lockstep
