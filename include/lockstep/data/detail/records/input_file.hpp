// Reading the bytes of a file or a pipe.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/file_name.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The cure for a file that has changed while it was in use.
inline constexpr std::string_view kLeaveFileAlone =
    "Write new data to another file and rename that, which leaves a running job the old one";

/// `path`, so that a change of the working directory does not change its meaning.
[[nodiscard]] LOCKSTEP_DECL std::string anchored_path(const std::string& path);

/// A file open for reading. Regular files are read by offset, so threads and forked children do not disturb each other.
/// Except from the constructor, a `DataError` gives only the reason, to which the caller adds the place.
class InputFile {
 public:
  /// What changes when a file is rewritten.
  struct Version {
    std::int64_t bytes = 0;
    std::int64_t seconds = 0;
    std::int64_t nanoseconds = 0;

    [[nodiscard]] static Version of(const struct stat& status) noexcept {
      return {.bytes = status.st_size, .seconds = status.st_mtim.tv_sec, .nanoseconds = status.st_mtim.tv_nsec};
    }

    bool operator==(const Version&) const = default;
  };

  /// @throws DataError that names the file.
  LOCKSTEP_DECL explicit InputFile(const FileName& name, int extra_flags = 0);

  [[nodiscard]] int descriptor() const noexcept { return file_.get(); }
  [[nodiscard]] bool is_regular() const noexcept { return regular_; }

  /// As it was when it was opened.
  [[nodiscard]] const Version& version() const noexcept { return version_; }

  [[nodiscard]] LOCKSTEP_DECL Version present_version() const;

  /// The present size of a regular file.
  [[nodiscard]] std::uint64_t size() const { return static_cast<std::uint64_t>(present_version().bytes); }

  /// Reads at least one byte, or none at the end. A pipe ignores `offset`, and goes on where it was.
  [[nodiscard]] LOCKSTEP_DECL std::size_t read_some(std::uint64_t offset, std::span<std::byte> into) const;

  /// Fills `into`, unless the file ends first.
  [[nodiscard]] LOCKSTEP_DECL std::size_t read(std::uint64_t offset, std::span<std::byte> into) const;

 private:
  [[noreturn]] LOCKSTEP_DECL static void fail(int code);

  File file_;
  bool regular_ = false;
  Version version_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/input_file.ipp>
#endif
