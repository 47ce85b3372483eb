// The CPU as a `Device`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/base/config.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/buffer.hpp>
#include <lockstep/cpu/detail/float_mode.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace lockstep {
namespace detail {

template <class R>
concept FloatRange = Contiguous<R> && FloatElement<std::ranges::range_value_t<R>>;

/// The type that arithmetic on `T` is done in.
template <FloatElement T>
using Computed = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class R>
concept FloatRanges = std::ranges::forward_range<R> && FloatRange<std::ranges::range_reference_t<R>>;

/// @throws ConfigError unless `tensors` and `flat`, which count elements, are equal.
LOCKSTEP_DECL void require_flat_length(std::string_view call, std::size_t tensors, std::size_t flat);

/// The most terms that a device's `add` takes.
inline constexpr std::size_t kMaxTerms = 16;

/// @throws ConfigError unless `terms` is from 1 to `kMaxTerms`.
LOCKSTEP_DECL void require_term_count(std::size_t terms);

}  // namespace detail

/// The model of `Device` for host memory: a replica is a thread. Its work is complete when a call returns. The streams
/// are empty, and are there so that code can be written once for `Cpu` and `Cuda`.
class Cpu {
 public:
  /// What `allocate<T>` returns.
  template <class T>
  using Buffer = HostBuffer<T>;
  /// A view of this device's memory.
  template <class T>
  using Span = std::span<T>;
  /// An empty type.
  using Stream = NoStream;

  /// The device of the replica with this local rank.
  explicit Cpu(int /*local_rank*/ = 0) noexcept {}

  /// How many replicas `Mirrored` makes by default: the cores that the affinity mask and the container allow.
  [[nodiscard]] LOCKSTEP_DECL static int available();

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

  /// Copies `from` to `to`. @throws ConfigError if their lengths differ, or they overlap in part.
  template <detail::Contiguous From, detail::Contiguous To>
    requires std::is_same_v<std::ranges::range_value_t<From>, std::ranges::range_value_t<To>>
  static void copy(const From& from, To&& to, Stream /*stream*/ = {}) {
    detail::require_matching_sides("copy", from, to);
    // libstdc++ 12's ranges::copy would move constant values one at a time.
    std::copy_n(std::ranges::data(from), std::ranges::size(from), std::ranges::data(to));
  }

  /// Multiplies each of `values` by `factor`: in double for doubles, otherwise in float.
  template <detail::FloatRange R>
  static void scale(R&& values, double factor, Stream /*stream*/ = {}) {
    using T = std::ranges::range_value_t<R>;
    using Computed = detail::Computed<T>;
    for (T& value : values) value = static_cast<T>(static_cast<Computed>(value) * static_cast<Computed>(factor));
  }

  /// Converts between floating types, rounding to nearest; double and the 16-bit types meet by way of float.
  /// @throws ConfigError as `copy` does.
  template <detail::FloatRange From, detail::FloatRange To>
  static void cast(const From& from, To&& to, Stream /*stream*/ = {}) {
    using Source = std::ranges::range_value_t<From>;
    using Target = std::ranges::range_value_t<To>;
    detail::require_matching_sides("cast", from, to);
    std::ranges::transform(from, std::ranges::begin(to), [](Source value) {
      return static_cast<Target>(static_cast<detail::Computed<Target>>(static_cast<detail::Computed<Source>>(value)));
    });
  }

  /// Sets all bytes of `values` to 0.
  template <detail::Contiguous R>
    requires detail::Writable<R> && detail::Sendable<std::ranges::range_value_t<R>>
  static void zero(R&& values, Stream /*stream*/ = {}) {
    const auto bytes = std::as_writable_bytes(detail::span_of(values));
    if (!bytes.empty()) std::memset(bytes.data(), 0, bytes.size());
  }

  /// Writes the sum of `terms`, added from first to last, to `total`. Each term points to as many floats or doubles as
  /// `total` has, and `total` may be one of them. The bits depend on no compiler flag and no floating-point mode.
  /// @throws ConfigError unless there are 1 to 16 terms.
  template <detail::OneOf<float, double> T>
  static void add(std::span<std::type_identity_t<T>* const> terms, Span<T> total, Stream /*stream*/ = {}) {
    detail::require_term_count(terms.size());
    const detail::StandardFloatMode mode;
    for (std::size_t index = 0; index < total.size(); ++index) {
      volatile T partial = terms.front()[index];  // so that -ffast-math cannot reorder the terms
      for (const T* const term : terms.subspan(1)) partial = partial + term[index];
      total[index] = partial;
    }
  }

  /// Writes `tensors`, a range of ranges of floats, end to end into `flat`, times `factor` and cast to its type.
  /// @throws ConfigError if the lengths differ.
  template <detail::FloatRanges Tensors, detail::FloatRange Flat>
  static void pack(Tensors&& tensors, Flat&& flat, double factor = 1, Stream /*stream*/ = {}) {
    detail::require_flat_length("pack", elements_in(tensors), std::ranges::size(flat));
    auto* place = std::ranges::data(flat);
    for (auto&& tensor : tensors) {
      convert(std::ranges::data(tensor), place, std::ranges::size(tensor), factor);
      place += std::ranges::size(tensor);
    }
  }

  /// The reverse of `pack`.
  template <detail::FloatRange Flat, detail::FloatRanges Tensors>
  static void unpack(const Flat& flat, Tensors&& tensors, double factor = 1, Stream /*stream*/ = {}) {
    detail::require_flat_length("unpack", elements_in(tensors), std::ranges::size(flat));
    const auto* place = std::ranges::data(flat);
    for (auto&& tensor : tensors) {
      convert(place, std::ranges::data(tensor), std::ranges::size(tensor), factor);
      place += std::ranges::size(tensor);
    }
  }

  /// The sum of the squares of `values`, added in double.
  template <detail::FloatRange R>
  [[nodiscard]] static double squared_norm(const R& values, Stream /*stream*/ = {}) {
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

 private:
  [[nodiscard]] static std::size_t elements_in(auto& tensors) {
    std::size_t total = 0;
    for (auto&& tensor : tensors) total += std::ranges::size(tensor);
    return total;
  }

  template <class Source, class Target>
  static void convert(const Source* from, Target* to, std::size_t count, double factor) {
    using Wide = std::common_type_t<detail::Computed<Source>, detail::Computed<Target>>;
    for (std::size_t index = 0; index < count; ++index) {
      const Wide value =
          static_cast<Wide>(static_cast<detail::Computed<Source>>(from[index])) * static_cast<Wide>(factor);
      to[index] = static_cast<Target>(static_cast<detail::Computed<Target>>(value));
    }
  }
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cpu/impl/cpu.ipp>
#endif
