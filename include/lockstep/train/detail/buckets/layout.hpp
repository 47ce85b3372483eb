// Which tensors go into which bucket.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline std::size_t default_bucket_bytes(const ErasedDevice& device) noexcept {
  return std::size_t{device.is_host() ? 4U : 25U} << 20U;
}

/// The buckets in the order that they go in, which is that of a backward pass: each a range of tensors, from the last.
[[nodiscard]] inline std::vector<Shard> cut_buckets(std::span<const std::size_t> counts, std::size_t max_elements) {
  std::vector<Shard> buckets;
  std::size_t elements = 0;
  for (std::size_t tensor = 0; tensor < counts.size(); ++tensor) {
    const std::size_t room = buckets.size() == 1 ? max_elements / 4 : max_elements;
    if (buckets.empty() || elements + counts[tensor] > room) {
      buckets.push_back({.offset = tensor});
      elements = 0;
    }
    ++buckets.back().count;
    elements += counts[tensor];
  }
  std::ranges::reverse(buckets);
  return buckets;
}

/// @throws ConfigError if two tensors share memory, which would be reduced twice.
inline void require_apart(std::span<const RawSpan> tensors, std::size_t element_size) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].count != 0) starts.emplace_back(reinterpret_cast<std::uintptr_t>(tensors[index].data), index);
  }
  std::ranges::sort(starts);
  for (std::size_t place = 1; place < starts.size(); ++place) {
    const auto [start, tensor] = starts[place - 1];
    if (start + (tensors[tensor].count * element_size) <= starts[place].first) continue;
    throw ConfigError{text("tensors ", tensor, " and ", starts[place].second, " overlap; list a tied tensor once")};
  }
}

/// What the all-reduces of some buckets are made from.
struct BucketPlan {
  std::span<const RawSpan> tensors{};
  /// On the host, each a range of `tensors`; on a device, of their elements, as `cut_device_buckets` gives them.
  std::span<const Shard> buckets{};
  Op op = sum;
  bool is_one_allocation = true;
  Wire wire = Wire::exact;
  const WireFormat* format = nullptr;  ///< That of `wire` on the host.
  std::uint32_t number = 0;            ///< Goes into the calls, so that none can be matched with one of other buckets.
};

}  // namespace lockstep::detail
