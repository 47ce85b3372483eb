// The bodies of cpu/detail/private_memory.hpp.
#pragma once

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/cpu/detail/shared_mappings.hpp>
#include <new>

namespace lockstep::detail {

void require_memory(std::size_t bytes) {
  struct sysinfo machine{};
  if (::sysinfo(&machine) != 0) return;
  const std::size_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (bytes > total) throw Error{text("cannot allocate ", bytes, " bytes: this machine has ", total)};
}

std::shared_ptr<std::byte> map_memory(std::size_t bytes, int file) {
  SharedMappings* const shared = file < 0 ? nullptr : &SharedMappings::instance();
  const int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (start == MAP_FAILED) throw Error{text("cannot map ", bytes, " bytes of memory: ", error_text(errno))};
  ::madvise(start, bytes, MADV_HUGEPAGE);  // a hint: fewer TLB misses where the system allows it
  std::shared_ptr<std::byte> mapping{static_cast<std::byte*>(start), [bytes, shared](std::byte* memory) {
                                       if (shared != nullptr) shared->remove(memory);
                                       ::munmap(memory, bytes);
                                     }};
  if (shared != nullptr) shared->add(start, bytes);
  return mapping;
}

std::shared_ptr<std::byte> allocate_private(std::size_t bytes) {
  if (bytes >= 4 * kKiB) {
    require_memory(bytes);
    return map_memory(bytes, -1);
  }
  void* const start = ::operator new(bytes, std::align_val_t{kCacheLine});
  std::memset(start, 0, bytes);
  return {static_cast<std::byte*>(start),
          [](std::byte* memory) { ::operator delete(memory, std::align_val_t{kCacheLine}); }};
}

}  // namespace lockstep::detail
