// Summing the gradients of a sharded model's units, one behind the trainer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/detail/model/unit_calls.hpp>
#include <lockstep/train/detail/model/unit_layout.hpp>
#include <lockstep/train/detail/model/unit_lease.hpp>
#include <lockstep/train/detail/model/unit_memory.hpp>
#include <lockstep/train/detail/residuals.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The gradients of a `ShardedModel`. The trainer fills one buffer while the other is reduce-scattered, and this
/// replica's share of that sum then goes into its shard. With several copies of the model, a share that is final for
/// the step is all-reduced between them.
class UnitGradients {
 public:
  /// Collective. `between` is that of the replicas with the same shard, or null if there are no others.
  UnitGradients(ErasedDevice& device, ErasedDevice* between, std::span<const UnitLayout> units, Wire wire,
                HostFormats formats)
      : device_{&device},
        units_{units},
        memory_{device, units, false},
        progress_(units.size()),
        buffers_(memory_.buffers()),
        scatters_{device} {
    if (between != nullptr) between_.emplace(*between);
    if (wire != Wire::exact) compress(wire, formats);
  }

  [[nodiscard]] const UnitMemory& memory() const noexcept { return memory_; }

  /// Collective. Unless `is_final`, the step may ask for this unit again.
  [[nodiscard]] UnitLease open(std::size_t unit, bool is_final) {
    scatter_released();
    Progress& progress = progress_[unit];
    const auto lease = [&](RawSpan whole) {
      return UnitLease{progress.holders, whole.data, units_[unit].starts, device_->element_size()};
    };
    if (memory_.is_resident(unit)) {
      if (!std::exchange(progress.is_opened, true)) device_->zero(memory_.resident(unit));
      return lease(memory_.resident(unit));
    }
    if (progress.is_final || progress.holders != 0) {
      throw ConfigError{text("the gradients of unit ", unit, " were asked for twice before reduce(). Turn accumulate ",
                             "on for all micro-batches but the last, or mark a unit that a pass uses twice is_tied")};
    }
    const std::size_t buffer = free_buffer_for(unit);
    buffers_[buffer] = Pass{.unit = unit, .is_first = !progress.is_opened, .is_final = is_final};
    progress = {.is_opened = true, .is_final = is_final};
    device_->zero(memory_.in_buffer(buffer, unit));
    return lease(memory_.in_buffer(buffer, unit));
  }

  /// Collective: starts summing what the trainer has let go of.
  void scatter_released() {
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      if (!buffers_[buffer] || buffer == scattering_ || progress_[buffers_[buffer]->unit].holders != 0) continue;
      finish_scatter();
      const std::size_t unit = buffers_[buffer]->unit;
      scatters_.start(Collective::reduce_scatter, memory_.in_buffer(buffer, unit), unit);
      scattering_ = buffer;
    }
  }

  /// Collective: ends the step.
  void reduce() {
    require_complete();
    scatter_released();
    finish_scatter();
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (memory_.is_resident(unit)) scatters_.start(Collective::reduce_scatter, memory_.resident(unit), unit);
    }
    scatters_.wait();
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (!progress_[unit].is_final) sum_between_copies(unit);
    }
    if (between_) between_->wait();
    std::ranges::fill(progress_, Progress{});
  }

 private:
  /// Of one unit, in this step.
  struct Progress {
    std::size_t holders = 0;
    bool is_opened = false;
    bool is_final = false;
  };

  /// One micro-batch's gradients of a unit.
  struct Pass {
    std::size_t unit;
    bool is_first;
    bool is_final;
  };

  void compress(Wire wire, HostFormats formats) {
    std::size_t largest = 0;
    for (const UnitLayout& unit : units_) {
      largest = std::max(largest, unit.padded);
      residual_starts_.push_back(residual_starts_.back() + unit.share.count);
    }
    scatters_.compress(Wire::bf16, formats, largest);
    if (!between_) return;
    between_->compress(wire, formats, largest / device_->replica().size());
    if (!feeds_back(wire)) return;
    residuals_ =
        Residuals::of(device_->replica())->claim(digest_of(residual_starts_), residual_starts_.back() * sizeof(float));
  }

  [[nodiscard]] std::size_t free_buffer_for(std::size_t unit) {
    const auto find = [&] { return std::ranges::find_if(buffers_, [](const auto& pass) { return !pass; }); };
    if (find() == buffers_.end()) finish_scatter();
    if (find() != buffers_.end()) return static_cast<std::size_t>(find() - buffers_.begin());
    throw ConfigError{text("there is no room for the gradients of unit ", unit, " while those of units ",
                           buffers_.front()->unit, " and ", buffers_.back()->unit,
                           " are held. Let one of them go first, or mark it is_tied")};
  }

  void finish_scatter() {
    if (!scattering_) return;
    scatters_.wait();
    const std::size_t buffer = *std::exchange(scattering_, std::nullopt);
    const Pass pass = *std::exchange(buffers_[buffer], std::nullopt);
    const RawSpan summed = memory_.share_within(memory_.in_buffer(buffer, pass.unit), pass.unit);
    const RawSpan share = memory_.share(pass.unit);
    if (share.count == 0) return;
    pass.is_first ? device_->copy(summed, share) : device_->add(std::array{share.data, summed.data}, share);
    if (pass.is_final) sum_between_copies(pass.unit);
  }

  void sum_between_copies(std::size_t unit) {
    float* const residuals = residuals_ ? reinterpret_cast<float*>(residuals_.get()) + residual_starts_[unit] : nullptr;
    if (between_) between_->start(Collective::all_reduce, memory_.share(unit), unit, residuals);
  }

  void require_complete() const {
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (progress_[unit].holders != 0)
        throw ConfigError{text("the gradients of unit ", unit, " are still held at reduce(). Let them go first")};
      if (progress_[unit].is_opened) continue;
      throw ConfigError{text("unit ", unit, " has had no gradients before reduce(). Call gradients() for every unit ",
                             "in every step, on a replica with an empty batch too")};
    }
  }

  ErasedDevice* device_;
  std::span<const UnitLayout> units_;
  UnitMemory memory_;
  std::vector<Progress> progress_;
  std::vector<std::optional<Pass>> buffers_;
  std::optional<std::size_t> scattering_;        // the buffer of the one reduce-scatter that may be under way
  std::shared_ptr<std::byte> residuals_;         // of the sums between copies
  std::vector<std::size_t> residual_starts_{0};  // by unit
  UnitCalls scatters_;
  std::optional<UnitCalls> between_;
};

}  // namespace lockstep::detail
