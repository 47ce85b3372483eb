// The bodies of data/detail/records/input_file.hpp.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <span>
#include <string>

namespace lockstep::detail {

std::string anchored_path(const std::string& path) {
  std::array<char, PATH_MAX> folder{};
  if (path.starts_with('/') || ::getcwd(folder.data(), folder.size()) == nullptr) return path;
  return text(folder.data(), "/", path);
}

InputFile::InputFile(const FileName& name, int extra_flags) {
  int descriptor = -1;
  do {
    descriptor = ::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | extra_flags);
  } while (descriptor < 0 && errno == EINTR);
  file_ = File{descriptor};
  struct stat status{};
  const int code = !file_ || ::fstat(descriptor, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? EISDIR : 0;
  if (code != 0) throw DataError{text("cannot open ", name.quoted(), ": ", error_text(code))};
  regular_ = S_ISREG(status.st_mode);
  version_ = Version::of(status);
}

InputFile::Version InputFile::present_version() const {
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0) fail(errno);
  return Version::of(status);
}

std::size_t InputFile::read_some(std::uint64_t offset, std::span<std::byte> into) const {
  for (;;) {
    const ssize_t got = regular_ ? ::pread(file_.get(), into.data(), into.size(), static_cast<off_t>(offset))
                                 : ::read(file_.get(), into.data(), into.size());
    if (got >= 0) return static_cast<std::size_t>(got);
    if (errno != EINTR) fail(errno);
  }
}

std::size_t InputFile::read(std::uint64_t offset, std::span<std::byte> into) const {
  std::size_t filled = 0;
  while (filled < into.size()) {
    const std::size_t got = read_some(offset + filled, into.subspan(filled));
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

void InputFile::fail(int code) { throw DataError{text("the system cannot read it: ", error_text(code))}; }

}  // namespace lockstep::detail
