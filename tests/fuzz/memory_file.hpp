// An input as a file.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <iterator>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>

#include "fuzz/targets.hpp"

namespace lockstep::fuzz {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content) {
    require(::write(memory_.get(), content.data(), content.size()) == std::ssize(content), "the file is written");
  }

  [[nodiscard]] std::string path() const { return detail::text("/proc/self/fd/", memory_.get()); }

 private:
  detail::File memory_{::memfd_create("input", MFD_CLOEXEC)};
};

}  // namespace lockstep::fuzz
