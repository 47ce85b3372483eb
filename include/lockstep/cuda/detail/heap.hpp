// GPU memory whose freeing is deferred.
#pragma once

#include <cstddef>
#include <lockstep/base/fork.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// An allocator that keeps dropped memory until `free_dropped`. `cudaFree` waits for the GPU, and so for a collective
/// that may be waiting for the very thread that frees.
class GpuHeap : public std::enable_shared_from_this<GpuHeap> {
 public:
  explicit GpuHeap(int ordinal) : ordinal_{ordinal} {}

  /// Memory on the current GPU, and pinned host memory. Any thread may drop them, even once the heap is gone.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) { return adopt(make_gpu_memory(bytes)); }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) {
    return adopt(make_pinned_memory(bytes));
  }

  /// Call it only while no replica of this process has a collective under way.
  void free_dropped() {
    std::vector<std::shared_ptr<std::byte>> dropped;  // outlives the lock
    const std::scoped_lock lock{mutex_};
    dropped.swap(dropped_);
  }

 private:
  template <class Memory>
  [[nodiscard]] std::shared_ptr<std::byte> adopt(Memory fresh) {
    return {fresh.release(),
            [weak_heap = weak_from_this(), sensor = fork_sensor_, ordinal = ordinal_](std::byte* address) {
              if (sensor->in_child()) return;  // a forked child has no GPU, and may find the lock held for ever
              if (const auto heap = weak_heap.lock()) return heap->keep(Memory{address});
              const OnGpu current{ordinal, std::nothrow};
              const Memory freed{address};
            }};
  }

  void keep(std::shared_ptr<std::byte> memory) {
    const std::scoped_lock lock{mutex_};
    dropped_.push_back(std::move(memory));
  }

  int ordinal_;
  std::shared_ptr<const ForkSensor> fork_sensor_ = std::make_shared<ForkSensor>();  // memory may outlive the heap
  std::mutex mutex_;
  std::vector<std::shared_ptr<std::byte>> dropped_;
};

}  // namespace lockstep::detail
