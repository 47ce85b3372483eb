// The list in a message about tensors that are not as expected.
#pragma once

#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// "F32[784, 256]". The type may come from a file.
[[nodiscard]] inline std::string describe_tensor(std::string_view dtype, std::span<const std::size_t> shape) {
  const std::string quoted = in_quotes(dtype);
  return quoted.substr(1, quoted.size() - 2) + shape_text(shape);
}

}  // namespace lockstep::detail
