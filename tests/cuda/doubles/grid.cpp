// Kernel launches, and the checks on what queued work touches.
#include "doubles/grid.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "doubles/memory.hpp"
#include "doubles/streams.hpp"

namespace lockstep::doubles {
namespace {

constexpr unsigned kMostThreadsPerBlock = 1024;
constexpr std::size_t kMostArgumentBytes = 4096;
constexpr std::size_t kWideAccess = 16;

/// The allocations that one operation has been cleared for, so that it takes the mutex once for each.
class Reach {
 public:
  explicit Reach(int device) : device_{device} {}

  [[nodiscard]] const Allocation& check(const void* pointer, std::size_t size, std::size_t alignment) {
    if ((address_of(pointer) & (alignment - 1)) != 0) {
      broken_rule("a device access is not aligned to " + std::to_string(alignment) + " bytes");
    }
    if (latest_ != nullptr && latest_->holds(pointer, size)) return *latest_;
    if (previous_ != nullptr && previous_->holds(pointer, size)) return *previous_;
    const auto known = cleared_.lower_bound(address_of(pointer));
    const bool is_known = known != cleared_.end() && known->second->holds(pointer, size);
    previous_ = std::exchange(latest_, is_known ? known->second.get() : clear(pointer, size));
    return *latest_;
  }

  [[nodiscard]] bool is_peer(const Allocation& allocation) const {
    return allocation.device != device_ && allocation.type == cudaMemoryTypeDevice;
  }

  long wide_accesses = 0;
  long narrow_accesses = 0;

 private:
  const Allocation* clear(const void* pointer, std::size_t size) {
    const Lock lock{machine().mutex};
    const AllocationPtr allocation = allocation_at(pointer);
    if (!allocation) broken_rule("a device access is outside every live allocation (pageable, freed or stray)");
    if (!allocation->holds(pointer, size)) {
      broken_rule("a device access runs past the end of an allocation of " + std::to_string(allocation->size) +
                  " bytes");
    }
    if (!allocation->is_reachable_from(device_)) {
      broken_rule("device " + std::to_string(device_) + " touches memory of device " +
                  std::to_string(allocation->device) + " without peer access");
    }
    cleared_[address_of(allocation->view)] = allocation;
    return allocation.get();
  }

  int device_;
  std::map<std::uintptr_t, AllocationPtr, std::greater<>> cleared_;
  const Allocation* latest_ = nullptr;
  const Allocation* previous_ = nullptr;
};

thread_local constinit Reach* running = nullptr;

Reach& reach() {
  if (running == nullptr) broken_rule("device code runs outside queued work");
  return *running;
}

std::uint64_t volume(dim3 shape) { return std::uint64_t{shape.x} * shape.y * shape.z; }

uint3 position(std::uint64_t index, const dim3& shape) {
  if (index < shape.x) return {static_cast<unsigned>(index), 0, 0};
  return {static_cast<unsigned>(index % shape.x), static_cast<unsigned>(index / shape.x % shape.y),
          static_cast<unsigned>(index / shape.x / shape.y)};
}

bool is_legal(dim3 grid, dim3 block) {
  const bool sides_fit = grid.x <= 0x7fff'ffffU && grid.y <= 0xffffU && grid.z <= 0xffffU &&
                         block.x <= kMostThreadsPerBlock && block.y <= kMostThreadsPerBlock && block.z <= 64;
  return sides_fit && volume(grid) != 0 && volume(block) != 0 && volume(block) <= kMostThreadsPerBlock;
}

// A stride that shares no factor with the number of threads visits each of them once.
void run_grid(const Launch& kernel, std::uint64_t start, std::uint64_t stride) {
  const std::function<void()> thread = kernel.prepare();
  const std::uint64_t per_block = volume(kernel.block);
  const std::uint64_t total = volume(kernel.grid) * per_block;
  while (std::gcd(stride, total) != 1) ++stride;
  gridDim = kernel.grid;
  blockDim = kernel.block;
  for (std::uint64_t left = total, index = start; left != 0; --left, index = (index + stride) % total) {
    blockIdx = position(index / per_block, kernel.grid);
    threadIdx = position(index % per_block, kernel.block);
    thread();
  }
}

/// Returns whether the current device lacked `kernel`.
bool load_kernel(Lock& lock, const void* kernel) {
  std::vector<const void*>& loaded = device_at(this_thread.device).loaded_kernels;
  if (std::find(loaded.begin(), loaded.end(), kernel) != loaded.end()) return false;
  stall_in_driver(lock);
  loaded.push_back(kernel);
  return true;
}

cudaError_t submit_here(Lock& lock, cudaStream_t handle, std::function<void()> work) {
  Stream& stream = stream_of(handle);
  wait_for_room(lock, stream);
  return stream.device == this_thread.device ? submit_work(stream, std::move(work)) : cudaErrorInvalidResourceHandle;
}

}  // namespace

void run_on_device(Lock& lock, int device, const std::function<void()>& work) {
  lock.unlock();
  Reach cleared{device};
  running = &cleared;
  this_thread.in_queued_work = true;
  work();
  this_thread.in_queued_work = false;
  running = nullptr;
  lock.lock();
  machine().counters.wide_accesses += cleared.wide_accesses;
  machine().counters.narrow_accesses += cleared.narrow_accesses;
}

void* translate_bytes(const void* pointer, std::size_t size, std::size_t alignment) {
  if (pointer == nullptr && size == 0) return nullptr;
  return reach().check(pointer, size, alignment).bytes_at(pointer);
}

void* access(const void* pointer, std::size_t size, std::size_t alignment) {
  Reach& cleared = reach();
  const Allocation& allocation = cleared.check(pointer, size, alignment);
  ++(size >= kWideAccess ? cleared.wide_accesses : cleared.narrow_accesses);
  return cleared.is_peer(allocation) && knobs().peers_broken ? nullptr : allocation.bytes_at(pointer);
}

cudaError_t launch(Launch kernel) {
  return device_call([&](Lock& lock) {
    if (!is_legal(kernel.grid, kernel.block)) return cudaErrorInvalidConfiguration;
    if (kernel.argument_bytes > kMostArgumentBytes) return cudaErrorInvalidValue;
    if (load_kernel(lock, kernel.kernel)) ++machine().counters.kernels_not_preloaded;
    const std::uint64_t total = volume(kernel.grid) * volume(kernel.block);
    const std::uint64_t start = random_below(total);
    const std::uint64_t stride = random_below(total);
    cudaStream_t stream = kernel.stream;
    const cudaError_t error =
        submit_here(lock, stream, [queued = std::move(kernel), start, stride] { run_grid(queued, start, stride); });
    if (error == cudaSuccess) ++machine().counters.kernels;
    return error;
  });
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return device_call([&](Lock& lock) { return submit_here(lock, stream, std::move(work)); });
}

cudaError_t enqueue_fault(cudaStream_t stream, cudaError_t error) {
  return enqueue(stream, [device = this_thread.device, error] {
    const Lock lock{machine().mutex};
    device_at(device).fault = error;
  });
}

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return device_call([&](Lock& lock) {
    load_kernel(lock, function);
    *attributes = {};
    attributes->maxThreadsPerBlock = kMostThreadsPerBlock;
    return cudaSuccess;
  });
}
