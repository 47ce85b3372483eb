// Turning a tensor into another float type, order of axes or padding.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline bool is_float_type(std::string_view dtype) {
  return with_float_type(dtype, [](auto /*type*/) {});
}

/// Both types are floats, and both spans have as many.
inline void convert_floats(std::string_view from_type, std::span<const std::byte> bytes, std::string_view to_type,
                           std::span<std::byte> into) {
  with_float_type(from_type, [&]<class From>(From /*type*/) {
    with_float_type(to_type, [&]<class To>(To /*type*/) {
      std::vector<From> from(bytes.size() / sizeof(From));
      std::vector<To> to(from.size());
      std::copy_n(bytes.data(), bytes.size(), std::as_writable_bytes(std::span{from}).data());
      Cpu::cast(from, to);
      std::copy_n(std::as_bytes(std::span{to}).data(), to.size() * sizeof(To), into.data());
    });
  });
}

/// The tensor `from` in the shape `to_shape`, which has as many axes: with its last two swapped if `transposes`, and
/// then cut or padded with zeroes. An element has `unit` bytes.
[[nodiscard]] inline std::vector<std::byte> rearranged(std::span<const std::byte> from, std::vector<std::size_t> shape,
                                                       const std::vector<std::size_t>& to_shape, bool transposes,
                                                       std::size_t unit) {
  const auto strides_of = [unit](const std::vector<std::size_t>& sizes) {
    std::vector<std::size_t> strides(sizes.size(), unit);
    for (std::size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
    return strides;
  };
  if (shape.empty()) return {from.begin(), from.end()};
  const std::size_t last = shape.size() - 1;
  std::vector<std::size_t> strides = strides_of(shape);
  if (transposes) {
    std::swap(shape[last - 1], shape[last]);
    std::swap(strides[last - 1], strides[last]);
  }
  const std::vector<std::size_t> to_strides = strides_of(to_shape);
  for (std::size_t axis = 0; axis <= last; ++axis) shape[axis] = std::min(shape[axis], to_shape[axis]);

  std::vector<std::byte> to(elements_in(to_shape).value_or(0) * unit);
  const std::size_t rows = shape[last] == 0 ? 0 : elements_in(shape).value_or(0) / shape[last];
  const std::size_t piece = transposes ? unit : shape[last] * unit;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::byte* source = from.data();
    std::byte* target = to.data();
    for (std::size_t axis = last, rest = row; axis-- > 0; rest /= shape[axis]) {
      source += rest % shape[axis] * strides[axis];
      target += rest % shape[axis] * to_strides[axis];
    }
    for (std::size_t column = 0; column * piece < shape[last] * unit; ++column)
      std::copy_n(source + (column * strides[last]), piece, target + (column * piece));
  }
  return to;
}

}  // namespace lockstep::detail
