// What one pass over a slice finds: its part of a checksum, and values that are not finite.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/crc32c_methods.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <span>
#include <string_view>

namespace lockstep::detail {

/// How many of the floats in `bytes` have all the bits of `Exponent` set.
template <class Bits, Bits Exponent>
[[nodiscard]] std::uint64_t count_with_exponent(std::span<const std::byte> bytes) noexcept {
  constexpr std::size_t kBlock = 256;  // a fixed count, which compilers vectorise at -O2
  const auto count_in = [](const std::byte* start, std::size_t elements) {
    Bits found = 0;
    for (std::size_t index = 0; index < elements; ++index) {
      Bits bits = 0;
      std::memcpy(&bits, start + (index * sizeof bits), sizeof bits);
      found = static_cast<Bits>(found + ((bits & Exponent) == Exponent ? 1 : 0));
    }
    return found;
  };
  std::uint64_t total = 0;
  for (; bytes.size() >= kBlock * sizeof(Bits); bytes = bytes.subspan(kBlock * sizeof(Bits)))
    total += count_in(bytes.data(), kBlock);
  return total + count_in(bytes.data(), bytes.size() / sizeof(Bits));
}

/// The infinities and NaNs. 0 unless `dtype` is a float type.
[[nodiscard]] inline std::uint64_t count_not_finite(std::string_view dtype, std::span<const std::byte> bytes) noexcept {
  if (dtype == "F32") return count_with_exponent<std::uint32_t, 0x7f80'0000U>(bytes);
  if (dtype == "BF16") return count_with_exponent<std::uint16_t, 0x7f80U>(bytes);
  if (dtype == "F16") return count_with_exponent<std::uint16_t, 0x7c00U>(bytes);
  return dtype == "F64" ? count_with_exponent<std::uint64_t, 0x7ff0'0000'0000'0000U>(bytes) : 0;
}

/// The CRC-32C of a global tensor that is zero outside one slice, without the CRC's two inversions. That is linear, so
/// the exclusive or over all slices gives the whole tensor's, and no replica needs another's elements.
class SliceCrc {
 public:
  SliceCrc(const SliceLayout& layout, std::size_t element_bytes) : layout_{&layout}, unit_{element_bytes} {}

  /// The next bytes of the slice.
  void add(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (rest_ == 0) {
        const Shard run = layout_->run(next_run_++);
        skip_to(run.offset * unit_);
        rest_ = run.count * unit_;
        end_ += rest_;
      }
      const std::size_t count = std::min(rest_, bytes.size());
      state_ = ~crc32c(bytes.first(count), ~state_);
      bytes = bytes.subspan(count);
      rest_ -= count;
    }
  }

  [[nodiscard]] std::uint32_t finish() {
    skip_to(layout_->total * unit_);
    return state_;
  }

  /// The usual CRC-32C of `bytes` bytes, from the exclusive or of all their slices' `finish`.
  [[nodiscard]] static std::uint32_t whole(std::uint32_t merged, std::size_t bytes) noexcept {
    return ~(merged ^ crc_product(crc_power(8 * bytes), UINT32_MAX));
  }

 private:
  void skip_to(std::size_t offset) {
    const std::size_t gap = offset - end_;
    if (gap != last_gap_) factor_ = crc_power(8 * gap);  // a box has the same gap again and again
    last_gap_ = gap;
    state_ = crc_product(factor_, state_);
    end_ = offset;
  }

  const SliceLayout* layout_;
  std::size_t unit_;
  std::size_t next_run_ = 0;
  std::size_t rest_ = 0;  // of the current run
  std::size_t end_ = 0;   // likewise, in the global tensor
  std::size_t last_gap_ = 0;
  std::uint32_t factor_ = crc_power(0);
  std::uint32_t state_ = 0;
};

}  // namespace lockstep::detail
