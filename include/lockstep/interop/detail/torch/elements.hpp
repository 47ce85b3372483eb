// A tensor's elements as they lie in memory.
#pragma once

#include <torch/types.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <lockstep/core/detail/descriptor.hpp>
#include <numeric>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// `tensor`'s elements, past autograd, each once.
[[nodiscard]] inline torch::Tensor distinct_elements(const torch::Tensor& tensor) {
  torch::Tensor values = tensor.variable_data();
  for (std::int64_t axis = 0; axis < values.dim(); ++axis) {
    if (values.stride(axis) == 0 && values.size(axis) > 1) values = values.narrow(axis, 0, 1);  // it was expanded
  }
  return values;
}

/// The order of axes in which a dense tensor is row-major.
[[nodiscard]] inline std::vector<std::int64_t> axes_in_memory(const torch::Tensor& tensor) {
  std::vector<std::int64_t> axes(tensor.sizes().size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!tensor.is_contiguous()) {
    std::ranges::sort(axes, {}, [&](std::int64_t axis) { return std::pair{-tensor.stride(axis), axis}; });
  }
  return axes;
}

/// Covers the type, the shape, the strides and whether it is on the host.
[[nodiscard]] inline std::uint64_t layout_digest_of(const torch::Tensor& tensor) {
  return digest_of(std::array{static_cast<std::uint64_t>(tensor.scalar_type()), std::uint64_t{tensor.is_cpu()},
                              digest_of(tensor.sizes()), tensor.is_contiguous() ? 0 : digest_of(tensor.strides())});
}

/// A position-weighted sum of the tensor's bits. It is taken where they are, so a GPU sends only the result, and in
/// integers, so the order of the sum does not matter.
[[nodiscard]] inline std::uint64_t checksum_of(const torch::Tensor& tensor) {
  constexpr std::int64_t kChunk = std::int64_t{1} << 18U;
  torch::Tensor values = distinct_elements(tensor);
  if (values.numel() == 0) return 0;
  if (!values.is_non_overlapping_and_dense()) values = values.contiguous();
  const auto word = values.itemsize() == 1 ? torch::kByte : values.itemsize() == 2 ? torch::kShort : torch::kInt;
  const torch::Tensor words = values.as_strided({values.numel()}, {1}).view(word);
  const torch::Tensor weights =
      torch::arange(1, 2 * std::min(kChunk, words.numel()), 2, words.options().dtype(torch::kLong));
  std::vector<torch::Tensor> sums;
  for (const torch::Tensor& chunk : words.split(kChunk)) {
    sums.push_back(chunk.to(torch::kLong).mul_(weights.narrow(0, 0, chunk.numel())).sum());
  }
  const torch::Tensor all = torch::stack(sums).cpu();
  return digest_of(c10::IntArrayRef{all.const_data_ptr<std::int64_t>(), sums.size()});
}

}  // namespace lockstep::detail
