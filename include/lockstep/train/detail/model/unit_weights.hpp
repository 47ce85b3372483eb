// Gathering the weights of a sharded model's units, one ahead of the trainer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/detail/model/unit_calls.hpp>
#include <lockstep/train/detail/model/unit_layout.hpp>
#include <lockstep/train/detail/model/unit_lease.hpp>
#include <lockstep/train/detail/model/unit_memory.hpp>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The weights of a `ShardedModel`. Its two buffers are a cache of the units that are not resident. What it gathers
/// depends only on the trainer's calls, and so is the same on all replicas.
class UnitWeights {
 public:
  /// Collective.
  UnitWeights(ErasedDevice& device, std::span<const UnitLayout> units, bool keeps_all)
      : device_{&device},
        units_{units},
        memory_{device, units, keeps_all},
        buffers_(memory_.buffers()),
        calls_{device} {
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      if (!memory_.is_resident(unit)) sharded_.push_back(unit);
    }
  }

  [[nodiscard]] const UnitMemory& memory() const noexcept { return memory_; }

  /// Collective.
  [[nodiscard]] UnitLease gather(std::size_t unit) {
    if (memory_.is_resident(unit)) {
      if (!previous_ && !sharded_.empty()) static_cast<void>(fetch(sharded_.front(), {}));
      return lease(resident_holders_, memory_.resident(unit), unit);
    }
    const std::optional<std::size_t> next = predict_after(unit);
    const std::optional<std::size_t> buffer = fetch(unit, next);
    if (!buffer) {
      throw ConfigError{text("cannot gather unit ", unit, " while the weights of units ", buffers_.front().unit,
                             " and ", buffers_.back().unit, " are held. Let one of them go first, or mark it is_tied")};
    }
    if (buffer == arriving_) wait();
    UnitLease held = lease(buffers_[*buffer].holders, memory_.in_buffer(*buffer, unit), unit);
    if (next) static_cast<void>(fetch(*next, {}));
    return held;
  }

  /// Collective: lets `update` change the share of each unit, and gives all replicas the resident ones.
  void change(const char* call, FunctionRef<void(std::size_t)> update) {
    for (const Buffer& buffer : buffers_) {
      if (buffer.holders == 0) continue;
      throw ConfigError{text(call, " changes the weights, but those of unit ", buffer.unit,
                             " are still held and would be out of date. Let them go first")};
    }
    invalidate();
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      update(unit);
      if (memory_.is_resident(unit)) calls_.start(Collective::all_gather, memory_.resident(unit), unit);
    }
    wait();
  }

  /// Forgets what has been gathered, since the shares may be about to change.
  void invalidate() {
    wait();
    for (Buffer& buffer : buffers_) buffer.is_valid = false;
    previous_.reset();
  }

 private:
  struct Buffer {
    std::size_t unit = 0;
    std::size_t holders = 0;
    bool is_valid = false;

    [[nodiscard]] bool has(std::optional<std::size_t> wanted) const noexcept { return is_valid && wanted == unit; }
  };

  [[nodiscard]] UnitLease lease(std::size_t& holders, RawSpan whole, std::size_t unit) const {
    return {holders, whole.data, units_[unit].starts, device_->element_size()};
  }

  void wait() {
    calls_.wait();
    arriving_.reset();
  }

  /// A pass goes on in its direction, and turns at either end.
  [[nodiscard]] std::optional<std::size_t> predict_after(std::size_t unit) {
    if (unit == sharded_.front() || unit == sharded_.back()) {
      is_forward_ = unit == sharded_.front();
    } else if (previous_ != unit) {
      is_forward_ = previous_ < unit;
    }
    previous_ = unit;
    if (sharded_.size() == 1) return std::nullopt;
    return *(std::ranges::lower_bound(sharded_, unit) + (is_forward_ ? 1 : -1));
  }

  /// The buffer that has `unit`, or that it is on its way to; nothing if all are held. It spares `wanted_next`.
  [[nodiscard]] std::optional<std::size_t> fetch(std::size_t unit, std::optional<std::size_t> wanted_next) {
    std::optional<std::size_t> chosen;
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      if (buffers_[buffer].has(unit)) return buffer;
      if (buffers_[buffer].holders == 0 && (!chosen || buffers_[*chosen].has(wanted_next))) chosen = buffer;
    }
    if (!chosen) return chosen;
    wait();
    const RawSpan whole = memory_.in_buffer(*chosen, unit);
    buffers_[*chosen].is_valid = false;
    device_->copy(memory_.share(unit), memory_.share_within(whole, unit));
    calls_.start(Collective::all_gather, whole, unit);
    buffers_[*chosen] = {.unit = unit, .is_valid = true};
    return arriving_ = chosen;
  }

  ErasedDevice* device_;
  std::span<const UnitLayout> units_;
  UnitMemory memory_;
  std::vector<std::size_t> sharded_;  // the units that are not resident
  std::vector<Buffer> buffers_;
  std::size_t resident_holders_ = 0;
  std::optional<std::size_t> arriving_;  // the buffer of the one gather that may be under way
  std::optional<std::size_t> previous_;  // the last of `sharded_` that was asked for
  bool is_forward_ = true;
  UnitCalls calls_;
};

}  // namespace lockstep::detail
