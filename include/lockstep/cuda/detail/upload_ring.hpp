// Copying prefetched batches to a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/uploader.hpp>
#include <lockstep/cuda/detail/engine.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <new>
#include <optional>
#include <vector>

namespace lockstep::detail {

/// The `Uploader` of `Cuda`: pinned buffers, a stream for the copies, and two events a slot.
class UploadRing final : public Uploader {
 public:
  /// Collective. The engine's GPU must be current. `users` is the stream that reads the batches.
  UploadRing(Engine& engine, std::size_t slots, std::size_t bytes, cudaStream_t users)
      : engine_{&engine}, users_{users}, stride_{round_up(bytes, kAlignment)}, slots_(slots) {
    engine.waits().mark(users);
    device_ = engine.allocate(slots * stride_);
    pinned_ = engine.allocate_pinned(slots * stride_);
  }

  UploadRing(const UploadRing&) = delete;
  UploadRing& operator=(const UploadRing&) = delete;
  ~UploadRing() override { at_end_.emplace(ordinal_, std::nothrow); }

  [[nodiscard]] std::byte* host(std::size_t slot) const noexcept override { return pinned_.get() + (slot * stride_); }

  void send(std::size_t slot, std::size_t bytes) override {
    const OnGpu current{engine_->ordinal()};
    order_after(copies_.get(), slots_[slot].released.get());
    if (bytes != 0) {
      check(cudaMemcpyAsync(on_device(slot), host(slot), bytes, cudaMemcpyHostToDevice, copies_.get()),
            "copying a batch");
    }
    record(slots_[slot].arrived.get(), copies_.get());
  }

  [[nodiscard]] const std::byte* acquire(std::size_t slot) override {
    const OnGpu current{engine_->ordinal()};
    order_after(users_, slots_[slot].arrived.get());
    held_ = &slots_[slot];
    return on_device(slot);
  }

  void release() override {
    engine_->replica().raise_if_failed();
    const OnGpu current{engine_->ordinal()};
    if (held_ != nullptr) record_on_users_stream(held_->released.get(), users_, ordinal_, false);
    held_ = nullptr;
    // These copies wait only for steps that are three or more back, so the GPU still has work in hand.
    engine_->waits().wait_for_stream(copies_.get());
  }

 private:
  static constexpr std::size_t kAlignment = 256;  // as cudaMalloc's

  struct Slot {
    OwnedEvent arrived = make_event();
    OwnedEvent released = make_event();
  };

  [[nodiscard]] std::byte* on_device(std::size_t slot) const noexcept { return device_.get() + (slot * stride_); }

  std::optional<OnGpu> at_end_;  // first, so that it outlasts the stream and the events
  Engine* engine_;
  int ordinal_ = engine_->ordinal();
  cudaStream_t users_;
  std::size_t stride_;
  std::vector<Slot> slots_;
  Slot* held_ = nullptr;
  OwnedStream copies_ = make_priority_stream();
  std::shared_ptr<std::byte> pinned_;  // the heap frees these two later, by calls that wait for the copies
  std::shared_ptr<std::byte> device_;
};

}  // namespace lockstep::detail
