// An owned memory mapping.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <memory>

namespace lockstep::detail {

struct Unmap {
  std::size_t size;
  void operator()(std::byte* start) const noexcept { ::munmap(start, size); }
};

using Mapping = std::unique_ptr<std::byte, Unmap>;

}  // namespace lockstep::detail
