// An owned file descriptor, and writing to one.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <lockstep/base/config.hpp>
#include <span>
#include <utility>

namespace lockstep::detail {

class File {
 public:
  /// Adopts `descriptor`; a negative one, as from a failed call, gives an empty `File`.
  explicit File(int descriptor = -1) noexcept : descriptor_{descriptor} {}
  File(File&& other) noexcept : descriptor_{std::exchange(other.descriptor_, -1)} {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] int get() const noexcept { return descriptor_; }
  /// Gives up the descriptor, which something else now owns.
  void release() noexcept { descriptor_ = -1; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

/// Writes all of `bytes`, going on after a signal or a short write. Returns 0, or an `errno` value; `bytes` is then
/// what is still unwritten.
[[nodiscard]] inline int write_all(int descriptor, std::span<const std::byte>& bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return 0;
}

}  // namespace lockstep::detail
