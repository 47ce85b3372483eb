// A whole file, mapped for reading.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/access_burst.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/file_list.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/mapping.hpp>
#include <lockstep/data/detail/records/used_mappings.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A read-only mapping of a file, held by a `std::shared_ptr`. It starts on a page boundary, and holds no descriptor.
class MappedFile final : public CheckedMapping, public std::enable_shared_from_this<MappedFile> {
 public:
  /// @throws DataError if `path` is not a regular file, or cannot be opened or mapped.
  explicit MappedFile(const std::string& path) : path_{path}, anchored_{anchored_path(path)} {
    if (::stat(path.c_str(), &status_) != 0) throw_unreadable(path, errno);
    if (!S_ISREG(status_.st_mode)) {  // before opening, which for a FIFO would wait
      throw DataError{text("cannot map ", path_in_quotes(path), ": it is not a regular file. Copy it to one")};
    }
    const File file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file || ::fstat(file.get(), &status_) != 0) throw_unreadable(path, errno);
    if (size() == 0) return;  // which mmap refuses

    // Private, because FUSE file systems with direct I/O refuse shared mappings. Nothing is written, so nothing copied.
    void* const start = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start == MAP_FAILED) {
      const int code = errno;
      throw DataError{text("cannot map ", path_in_quotes(path), " (", counted(size(), "byte"), "): ", error_text(code),
                           code == ENOMEM ? ". Each file takes a mapping and address space: join small files, or "
                                            "raise vm.max_map_count or `ulimit -v`"
                                          : ". Copy it to a local disk")};
    }
    start_ = {static_cast<std::byte*>(start), Unmap{size()}};
    edges_ = checksum_of_edges();
  }

  /// As it was when it was mapped.
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(status_.st_size); }

  /// @throws DataError if the file has been cut or rewritten.
  [[nodiscard]] std::span<const std::byte> bytes() const {
    thread_local AccessBurst burst;
    if (const TimePoint start = burst.access(); checked_at_.load(std::memory_order_relaxed) < start) {
      require_unchanged();
      checked_at_.store(start, std::memory_order_relaxed);
      burst.end_check();
    }
    if (UsedMappings* const used = UsedMappings::of_this_thread(); used != nullptr && !used->contains(*this)) {
      used->add(shared_from_this());
    }
    return {start_.get(), size()};
  }

  void require_unchanged() const override {
    if (size() == 0) return;
    struct stat now{};
    if (::stat(anchored_.c_str(), &now) != 0 || now.st_dev != status_.st_dev || now.st_ino != status_.st_ino) {
      if (!has_last_page()) refuse("has been cut, or can no longer be read,");
    } else if (now.st_size < status_.st_size) {
      refuse(text("has been cut from ", size(), " to ", counted(now.st_size, "byte")));
    } else if (now.st_size == status_.st_size && InputFile::Version::of(now) != InputFile::Version::of(status_)) {
      refuse("has been rewritten");
    }
    // A file that has grown may only have been appended to, and two writes may fall in one tick of its clock.
    if (checksum_of_edges() != edges_) refuse("has been rewritten");
  }

 private:
  [[nodiscard]] std::uint32_t checksum_of_edges() const noexcept {
    const std::span<const std::byte> all{start_.get(), size()};
    const std::size_t edge = std::min<std::size_t>(size(), 1024);
    return crc32c(all.last(edge), crc32c(all.first(edge)));
  }

  /// For a file that has lost its name. The kernel answers `EFAULT` where a read would raise SIGBUS.
  [[nodiscard]] bool has_last_page() const noexcept {
    constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
    const std::size_t last = size() - 1;
    return ::madvise(start_.get() + last - (last % static_cast<std::size_t>(::getpagesize())), 1, kPopulateRead) == 0 ||
           errno != EFAULT;
  }

  [[noreturn]] void refuse(std::string_view change) const {
    throw DataError{text(path_in_quotes(path_), " ", change, " since it was mapped. ", kLeaveFileAlone)};
  }

  std::string path_;
  std::string anchored_;
  struct stat status_{};
  Mapping start_{nullptr, Unmap{0}};
  std::uint32_t edges_ = 0;
  mutable std::atomic<TimePoint> checked_at_{};
};

}  // namespace lockstep::detail
