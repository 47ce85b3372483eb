// cudart's allocation, copy and fill functions.
#include "doubles/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <new>

#include "doubles/streams.hpp"

namespace lockstep::doubles {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kArenaSize = std::size_t{4} << 30U;

struct Arena {
  std::byte* begin;
  std::size_t size;
  std::size_t used;
};

struct Heap {
  std::map<std::uintptr_t, AllocationPtr> live;
  std::vector<Arena> arenas;
};

Heap& heap() { return lasting<Heap>(); }

// Addresses are never reused and have gaps between them, so a stale or stray pointer hits no other allocation.
void* reserve_addresses(std::size_t size) {
  const std::size_t padded = (size / kAlignment + 2) * kAlignment;
  std::vector<Arena>& arenas = heap().arenas;
  if (arenas.empty() || arenas.back().size - arenas.back().used < padded) {
    const std::size_t length = std::max(padded, kArenaSize);
    void* const begin = ::mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (begin == MAP_FAILED) broken_rule("out of address space");
    arenas.push_back({static_cast<std::byte*>(begin), length, 0});
  }
  arenas.back().used += padded;
  return arenas.back().begin + (arenas.back().used - padded);
}

bool is_device_address(const void* pointer) {
  return std::any_of(heap().arenas.begin(), heap().arenas.end(),
                     [&](const Arena& arena) { return address_of(pointer) - address_of(arena.begin) < arena.size; });
}

long& live_count(cudaMemoryType type) {
  return type == cudaMemoryTypeHost ? machine().counters.live_host_allocations : machine().counters.live_allocations;
}

cudaError_t allocate(void** pointer, std::size_t size, cudaMemoryType type) {
  return device_call([&](Lock& lock) {
    if (pointer == nullptr) return cudaErrorInvalidValue;
    if (const cudaError_t error = check_no_capture()) return error;
    *pointer = nullptr;
    if (size == 0) return cudaSuccess;
    stall_in_driver(lock);
    std::size_t& in_use = device_at(this_thread.device).bytes_in_use;
    if (size > knobs().capacity - (type == cudaMemoryTypeHost ? 0 : in_use)) return cudaErrorMemoryAllocation;
    if (type != cudaMemoryTypeHost) in_use += size;
    const auto allocation = std::make_shared<const Allocation>(type, size);
    heap().live[address_of(allocation->view)] = allocation;
    ++live_count(type);
    *pointer = allocation->view;
    return cudaSuccess;
  });
}

cudaError_t release(void* pointer, bool pinned) {
  return context_call([&](Lock& lock) {
    if (pointer == nullptr) return cudaSuccess;
    if (const cudaError_t error = check_no_capture()) return error;
    const AllocationPtr allocation = allocation_at(pointer);
    if (!allocation || allocation->view != pointer || (allocation->type == cudaMemoryTypeHost) != pinned) {
      return cudaErrorInvalidValue;
    }
    stall_in_driver(lock, pinned ? Operations{} : unfinished_on(allocation->device));
    if (heap().live.erase(address_of(pointer)) == 0) return cudaErrorInvalidValue;
    if (!pinned) device_at(allocation->device).bytes_in_use -= allocation->size;
    --live_count(allocation->type);
    return device_at(allocation->device).fault;
  });
}

/// The source or destination of a copy or fill.
class Span {
 public:
  Span(const void* pointer, std::size_t size) : pointer_{pointer} {
    const AllocationPtr allocation = allocation_at(pointer);
    is_valid_ = allocation ? allocation->holds(pointer, size) : pointer != nullptr && !is_device_address(pointer);
    if (allocation) type_ = allocation->type;
  }

  [[nodiscard]] bool is_valid() const { return is_valid_; }
  [[nodiscard]] bool is_pageable() const { return type_ == cudaMemoryTypeUnregistered; }
  [[nodiscard]] bool is_device() const { return type_ == cudaMemoryTypeDevice; }
  [[nodiscard]] bool is_host() const { return is_pageable() || type_ == cudaMemoryTypeHost; }
  [[nodiscard]] bool can_be(bool device) const { return device ? !is_pageable() : !is_device(); }

  /// In queued work: the bytes, kept alive. Copies need no peer access.
  [[nodiscard]] std::shared_ptr<void> open() const {
    if (is_pageable()) return {std::shared_ptr<void>{}, const_cast<void*>(pointer_)};
    const Lock lock{machine().mutex};
    const AllocationPtr allocation = allocation_at(pointer_);
    if (!allocation) broken_rule("memory was freed before a queued copy or fill reached it");
    return {allocation, allocation->bytes_at(pointer_)};
  }

 private:
  const void* pointer_;
  cudaMemoryType type_ = cudaMemoryTypeUnregistered;
  bool is_valid_;
};

bool matches(cudaMemcpyKind kind, const Span& to, const Span& from) {
  return kind == cudaMemcpyDefault || (to.can_be(kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) &&
                                       from.can_be(kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice));
}

// The source is read at the call, but even cudaMemcpy may return before the bytes reach the device.
cudaError_t upload_pageable(Lock& lock, Stream& stream, const Span& to, const void* from, std::size_t size,
                            bool async) {
  if (const cudaError_t error = async ? cudaSuccess : drain(lock, stream)) return error;
  const auto* const first = static_cast<const std::byte*>(from);
  const cudaError_t error = submit_work(stream, [to, staged = std::vector<std::byte>(first, first + size)] {
    std::memcpy(to.open().get(), staged.data(), staged.size());
  });
  return error != cudaSuccess || async || to.is_device() ? error : drain(lock, stream);
}

cudaError_t copy(void* destination, const void* source, std::size_t size, cudaMemcpyKind kind, cudaStream_t handle,
                 bool async) {
  return context_call([&](Lock& lock) {
    Stream& stream = stream_of(handle);
    if (size == 0) return cudaSuccess;
    const Span to{destination, size};
    const Span from{source, size};
    if (!to.is_valid() || !from.is_valid() || !matches(kind, to, from)) return cudaErrorInvalidValue;
    if (address_of(destination) < address_of(source) + size && address_of(source) < address_of(destination) + size) {
      broken_rule("the source and destination of a copy overlap");
    }
    if (from.is_pageable() && !to.is_host()) return upload_pageable(lock, stream, to, source, size, async);
    const cudaError_t error =
        submit_work(stream, [to, from, size] { std::memcpy(to.open().get(), from.open().get(), size); });
    const bool blocks =
        async ? to.is_pageable() || (to.is_host() && from.is_host()) : !to.is_device() || !from.is_device();
    return error == cudaSuccess && blocks ? drain(lock, stream) : error;
  });
}

cudaError_t fill(void* destination, int value, std::size_t size, cudaStream_t handle, bool async) {
  return context_call([&](Lock& lock) {
    Stream& stream = stream_of(handle);
    if (size == 0) return cudaSuccess;
    const Span to{destination, size};
    if (!to.is_valid() || to.is_pageable()) return cudaErrorInvalidValue;
    const cudaError_t error = submit_work(stream, [to, value, size] { std::memset(to.open().get(), value, size); });
    return error == cudaSuccess && !async && to.is_host() ? drain(lock, stream) : error;
  });
}

}  // namespace

Allocation::Allocation(cudaMemoryType memory_type, std::size_t byte_count)
    : type{memory_type},
      size{byte_count},
      bytes{static_cast<std::byte*>(::operator new(size, std::align_val_t{kAlignment}))},
      view{type == cudaMemoryTypeDevice ? reserve_addresses(size) : bytes} {
  std::memset(bytes, kPoison, size);
}

Allocation::~Allocation() { ::operator delete(bytes, std::align_val_t{kAlignment}); }

AllocationPtr allocation_at(const void* pointer) {
  const auto next = heap().live.upper_bound(address_of(pointer));
  if (next == heap().live.begin() || !std::prev(next)->second->holds(pointer, 0)) return nullptr;
  return std::prev(next)->second;
}

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

cudaError_t cudaMalloc(void** ptr, std::size_t size) { return allocate(ptr, size, cudaMemoryTypeDevice); }
cudaError_t cudaMallocHost(void** ptr, std::size_t size) { return allocate(ptr, size, cudaMemoryTypeHost); }
cudaError_t cudaHostAlloc(void** host, std::size_t size, unsigned /*flags*/) { return cudaMallocHost(host, size); }

cudaError_t cudaMallocManaged(void** ptr, std::size_t size, unsigned /*flags*/) {
  return allocate(ptr, size, cudaMemoryTypeManaged);
}

cudaError_t cudaFree(void* ptr) { return release(ptr, false); }
cudaError_t cudaFreeHost(void* ptr) { return release(ptr, true); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return device_call([&](Lock&) {
    *total = knobs().capacity;
    *free = *total - device_at(this_thread.device).bytes_in_use;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind) {
  return copy(dst, src, count, kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy(dst, src, count, kind, stream, true);
}

cudaError_t cudaMemcpyPeerAsync(void* dst, int /*dst_device*/, const void* src, int /*src_device*/, std::size_t count,
                                cudaStream_t stream) {
  return copy(dst, src, count, cudaMemcpyDeviceToDevice, stream, true);
}

cudaError_t cudaMemset(void* ptr, int value, std::size_t count) { return fill(ptr, value, count, nullptr, false); }

cudaError_t cudaMemsetAsync(void* ptr, int value, std::size_t count, cudaStream_t stream) {
  return fill(ptr, value, count, stream, true);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  return context_call([&](Lock&) {
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    const AllocationPtr allocation = allocation_at(ptr);
    const bool is_known = allocation && allocation->holds(ptr, 1);
    if (!is_known || allocation->type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void*>(ptr);
    if (!is_known) return cudaSuccess;
    attributes->type = allocation->type;
    attributes->device = allocation->device;
    if (allocation->is_reachable_from(this_thread.device)) attributes->devicePointer = const_cast<void*>(ptr);
    return cudaSuccess;
  });
}
