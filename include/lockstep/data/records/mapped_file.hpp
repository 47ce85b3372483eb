// A whole file, mapped for reading.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <lockstep/core/error.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/paths.hpp>
#include <memory>
#include <span>
#include <string>

namespace lockstep::detail {

struct Unmap {
  std::size_t size;
  void operator()(std::byte* start) const noexcept { ::munmap(start, size); }
};

using Mapping = std::unique_ptr<std::byte, Unmap>;

/// Owns the mapping, which starts on a page boundary, and no descriptor.
class MappedFile {
 public:
  /// @throws DataError if `path` is not a regular file, or cannot be opened or mapped.
  explicit MappedFile(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) throw_unreadable(path, errno);
    if (!S_ISREG(status.st_mode)) {  // before opening, which for a FIFO would wait
      throw DataError{text("cannot map ", path_in_quotes(path), ": it is not a regular file. Copy it to one")};
    }
    const File file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file || ::fstat(file.get(), &status) != 0) throw_unreadable(path, errno);
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size == 0) return;  // which mmap refuses

    // Private, because FUSE file systems with direct I/O refuse shared mappings. Nothing is written, so nothing copied.
    void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start == MAP_FAILED) {
      const int code = errno;
      throw DataError{text("cannot map ", path_in_quotes(path), " (", counted(size, "byte"), "): ", error_text(code),
                           code == ENOMEM ? ". Each file takes a mapping and address space: join small files, or "
                                            "raise vm.max_map_count or `ulimit -v`"
                                          : ". Copy it to a local disk")};
    }
    start_ = {static_cast<std::byte*>(start), Unmap{size}};
  }

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return {start_.get(), start_ ? start_.get_deleter().size : 0};
  }

 private:
  Mapping start_{nullptr, Unmap{0}};
};

}  // namespace lockstep::detail
