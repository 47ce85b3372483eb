// A trainer's hold on the memory of one unit of a sharded model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <memory>
#include <span>

namespace lockstep::detail {

/// A counted reference to a unit's memory, which is not used for another unit while there is one.
class UnitLease {
 public:
  UnitLease() = default;

  /// `starts` has where each tensor starts, and then where the last ends.
  UnitLease(std::size_t& holders, std::byte* data, std::span<const std::size_t> starts, std::size_t element_size)
      : holders_{&++holders}, data_{data}, starts_{starts}, element_size_{element_size} {}

  [[nodiscard]] RawSpan flat() const noexcept { return holders_ ? RawSpan{data_, starts_.back()} : RawSpan{}; }

  [[nodiscard]] RawSpan tensor(Count index) const {
    const std::size_t tensors = holders_ ? starts_.size() - 1 : 0;
    if (index >= tensors)
      throw ConfigError{text("there is no tensor ", static_cast<std::int64_t>(+index), " in a unit of ", tensors)};
    return {data_ + (starts_[index] * element_size_), starts_[index + 1] - starts_[index]};
  }

 private:
  struct Release {
    void operator()(std::size_t* holders) const noexcept { --*holders; }
  };

  std::unique_ptr<std::size_t, Release> holders_;
  std::byte* data_ = nullptr;
  std::span<const std::size_t> starts_;
  std::size_t element_size_ = 0;
};

}  // namespace lockstep::detail
