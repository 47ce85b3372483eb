// The memory of a sharded model's weights, or of its gradients.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/detail/model/unit_layout.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// All of each *resident* unit, this replica's share of every other, and two buffers that those take turns in.
class UnitMemory {
 public:
  static constexpr std::size_t kBuffers = 2;

  /// Collective. Tied units are always resident.
  UnitMemory(ErasedDevice& device, std::span<const UnitLayout> units, bool are_all_resident)
      : device_{&device}, units_{units}, are_all_resident_{are_all_resident} {
    std::size_t shares = 0;
    std::size_t sharded = 0;
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      if (is_resident(unit)) {
        places_.push_back(std::exchange(resident_, resident_ + units[unit].padded));
        continue;
      }
      places_.push_back(std::exchange(shares, shares + units[unit].share.count));
      largest_ = std::max(largest_, units[unit].padded);
      ++sharded;
    }
    buffers_ = std::min(sharded, kBuffers);
    whole_ = device.allocate_bytes((resident_ + (buffers_ * largest_)) * device.element_size());
    // Every process of a host maps all the others' `allocate`d memory, which would add up to the whole model.
    const std::size_t bytes = shares * device.element_size();
    shares_ = device.is_host() ? allocate_private(bytes) : device.allocate_bytes(bytes);
  }

  [[nodiscard]] bool is_resident(std::size_t unit) const { return are_all_resident_ || units_[unit].is_tied; }

  /// Fewer than `kBuffers` if fewer units need one.
  [[nodiscard]] std::size_t buffers() const noexcept { return buffers_; }

  /// @name With the unit's padding.
  /// @{
  [[nodiscard]] RawSpan resident(std::size_t unit) const { return at(whole_, places_[unit], units_[unit].padded); }

  [[nodiscard]] RawSpan in_buffer(std::size_t buffer, std::size_t unit) const {
    return at(whole_, resident_ + (buffer * largest_), units_[unit].padded);
  }

  [[nodiscard]] RawSpan share(std::size_t unit) const {
    return is_resident(unit) ? share_within(resident(unit), unit)
                             : at(shares_, places_[unit], units_[unit].share.count);
  }

  [[nodiscard]] RawSpan share_within(RawSpan whole, std::size_t unit) const {
    return device_->subspan(whole, units_[unit].share.offset, units_[unit].share.count);
  }
  /// @}

 private:
  [[nodiscard]] RawSpan at(const std::shared_ptr<std::byte>& memory, std::size_t offset, std::size_t count) const {
    return device_->subspan({memory.get()}, offset, count);
  }

  const ErasedDevice* device_;
  std::span<const UnitLayout> units_;
  bool are_all_resident_;
  std::vector<std::size_t> places_;  // in `whole_` or in `shares_`
  std::size_t resident_ = 0;
  std::size_t largest_ = 0;
  std::size_t buffers_ = 0;
  std::shared_ptr<std::byte> whole_;
  std::shared_ptr<std::byte> shares_;
};

}  // namespace lockstep::detail
