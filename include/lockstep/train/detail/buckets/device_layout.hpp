// Where buckets are cut on a device. NCCL moves 16 bytes at a time only if all of a call's addresses allow it, and has
// no uneven reduce-scatter. So buckets are cut and padded by elements, wherever the tensors end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Each replica's share of a bucket is a multiple of this many elements, and so of as many bytes whatever the types of
/// the gradients, the wire and the weights.
inline constexpr std::size_t kShareUnit = 128;

/// Tensors as if they lay end to end.
class Concatenation {
 public:
  Concatenation(std::span<const RawSpan> tensors, std::size_t element_size)
      : tensors_{tensors.begin(), tensors.end()}, element_size_{element_size} {
    for (const RawSpan tensor : tensors) starts_.push_back(starts_.back() + tensor.count);
  }

  [[nodiscard]] std::size_t size() const noexcept { return starts_.back(); }
  /// Where each tensor starts, and then `size()`.
  [[nodiscard]] std::span<const std::size_t> starts() const noexcept { return starts_; }

  /// The tensor that holds `element`, which is below `size()`.
  [[nodiscard]] std::size_t tensor_at(std::size_t element) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(starts_, element) - starts_.begin()) - 1;
  }

  /// `range` without its padding.
  [[nodiscard]] Shard filled(Shard range) const noexcept {
    const std::size_t first = std::min(range.offset, size());
    return {.offset = first, .count = std::min(range.count, size() - first)};
  }

  /// The memory of `filled(range)`, in order.
  [[nodiscard]] std::vector<RawSpan> pieces(Shard range) const {
    std::vector<RawSpan> found;
    for (Shard left = filled(range); left.count != 0;) {
      const std::size_t tensor = tensor_at(left.offset);
      const std::size_t count = std::min(left.count, starts_[tensor + 1] - left.offset);
      found.push_back({tensors_[tensor].data + ((left.offset - starts_[tensor]) * element_size_), count});
      left = {.offset = left.offset + count, .count = left.count - count};
    }
    return found;
  }

  /// The memory of all of `range` if that is one aligned piece, and otherwise nothing.
  [[nodiscard]] RawSpan whole(Shard range) const {
    const RawSpan first = pieces(range).front();
    return first.count == range.count && reinterpret_cast<std::uintptr_t>(first.data) % kShareUnit == 0 ? first
                                                                                                        : RawSpan{};
  }

 private:
  std::vector<RawSpan> tensors_;
  std::size_t element_size_;
  std::vector<std::size_t> starts_{0};
};

/// The buckets in the order that they go in, each a range of elements whose ends are multiples of `kShareUnit` times
/// `replicas`. The first reaches past the last tensor, and takes a 25th of `max_elements`, so that it starts early.
[[nodiscard]] inline std::vector<Shard> cut_device_buckets(const Concatenation& tensors, std::size_t max_elements,
                                                           std::size_t replicas) {
  const std::size_t unit = kShareUnit * replicas;
  std::vector<Shard> buckets;
  for (std::size_t end = round_up(tensors.size(), unit); end != 0; end = buckets.back().offset) {
    const std::size_t room =
        std::max((buckets.empty() ? max_elements / 25 : max_elements) / unit, std::size_t{1}) * unit;
    std::size_t first = end - std::min(room, end);
    // Just after a tensor's start, a bucket need not wait for the tensor before. That is worth up to half its room.
    const std::size_t after_start = round_up(*std::ranges::lower_bound(tensors.starts(), first), unit);
    if (after_start < end && 2 * (end - after_start) >= room) first = after_start;
    buckets.push_back({.offset = first, .count = end - first});
  }
  return buckets;
}

/// The elements of `bucket` that `rank` of `replicas` gets from a reduce-scatter, padding included.
[[nodiscard]] inline Shard share_of(Shard bucket, std::size_t rank, std::size_t replicas) noexcept {
  return {.offset = bucket.offset + (rank * (bucket.count / replicas)), .count = bucket.count / replicas};
}

}  // namespace lockstep::detail
