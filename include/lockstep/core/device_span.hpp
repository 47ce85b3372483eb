// A view of GPU memory. It needs no CUDA header.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <type_traits>
#include <utility>

namespace lockstep {

/// A pointer into `cudaMalloc` or managed memory, and a count. It owns nothing. It is not a range, so host code cannot
/// read through it by accident, and a collective can tell it from host memory.
template <class T>
class DeviceSpan {
 public:
  using element_type = T;                  ///< As in `std::span`.
  using value_type = std::remove_cv_t<T>;  ///< As in `std::span`.

  /// An empty span.
  DeviceSpan() = default;

  /// Views `count` elements at `data`. The calls that take the span check where that memory is.
  constexpr explicit DeviceSpan(T* data, std::size_t count) noexcept : data_{data}, count_{count} {}

  /// @name As in `std::span`.
  /// @{
  template <class Mutable>
    requires std::same_as<const Mutable, T>
  constexpr DeviceSpan(DeviceSpan<Mutable> other) noexcept  // NOLINT(google-explicit-constructor): it only adds const
      : DeviceSpan{other.data(), other.size()} {}
  [[nodiscard]] constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return count_; }
  [[nodiscard]] constexpr bool empty() const noexcept { return count_ == 0; }
  /// @}

  /// The `count` elements from `offset` on. @throws ConfigError if they are not all in this span.
  [[nodiscard]] DeviceSpan subspan(std::size_t offset, std::size_t count) const {
    if (offset > count_ || count > count_ - offset) {
      throw ConfigError{detail::text("a span of ", count_, " elements has no ", count, " from offset ", offset)};
    }
    return DeviceSpan{data_ + offset, count};
  }

 private:
  T* data_ = nullptr;
  std::size_t count_ = 0;
};

/// Marks `count` elements at `data` as GPU memory, for a collective: `replica.all_reduce(device_span(gradients, n))`.
template <class T>
[[nodiscard]] constexpr DeviceSpan<T> device_span(T* data, std::size_t count) noexcept {
  static_assert(!std::is_void_v<T>, "lockstep: device_span needs the element type; cast the pointer to it");
  return DeviceSpan<T>{data, count};
}

namespace detail {

template <class T>
inline constexpr bool kIsDeviceSpan = false;
template <class T>
inline constexpr bool kIsDeviceSpan<DeviceSpan<T>> = true;

template <class T>
inline constexpr bool kIsDeviceBuffer = false;

template <class M>
concept OnDevice = kIsDeviceSpan<std::remove_cvref_t<M>> || kIsDeviceBuffer<std::remove_cvref_t<M>>;

/// With its `const`, if it has one.
template <class M>
using DeviceElement = std::remove_pointer_t<decltype(std::declval<M&>().data())>;

}  // namespace detail

/// A view of all of `memory`, which is what `allocate` returns on `Cuda`, or another span.
template <detail::OnDevice M>
[[nodiscard]] constexpr auto device_span(M& memory) noexcept {
  return device_span(memory.data(), memory.size());
}

}  // namespace lockstep
